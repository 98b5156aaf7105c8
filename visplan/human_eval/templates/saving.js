// Requests to the server, and the browser's own copy of whatever the server has yet to save.
"use strict";
const { session } = document.body.dataset; // names the puzzles and the folder that this page is for
const RETRY_MILLISECONDS = 1000;
const TIMEOUT_MILLISECONDS = 30000;
const KEEPALIVE_CHARACTERS = 15000; // a browser refuses to send much for a page that is closing

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Returns the reply, or a `refusal`, which is final, or `trouble`, which may pass.
async function post(path, values) {
  const body = JSON.stringify(values);
  try {
    const reply = await fetch(path, {
      method: "POST",
      headers: { "Visplan-Session": session },
      body,
      keepalive: path === "/work" && body.length < KEEPALIVE_CHARACTERS,
      signal: AbortSignal.timeout?.(TIMEOUT_MILLISECONDS),
    });
    const answering = reply.headers.get("Visplan-Session");
    if (answering === session) {
      if (reply.ok) return await reply.json();
      return reply.status === 400 ? { refusal: await reply.text() } : { trouble: await reply.text() };
    }
    if (answering) return { trouble: "The server now has other puzzles or another folder. Reload the page to start on those." };
  } catch {}
  return { trouble: "The server does not answer." };
}

// A browser may forbid storage, or have no room left. Returns whether the value was stored.
function store(key, value) {
  try {
    localStorage.setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

function stored(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

function forget(key) {
  try {
    localStorage.removeItem(key);
  } catch {}
}

const foldedCode = (code) => code.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");
const workKey = ({ participant, item }) => `visplan ${session} work ${item} ${foldedCode(participant)}`;
const ANSWER_PREFIX = `visplan ${session} answer `;

// The server orders copies in the same way, so that an idle window undoes no work.
function furthest(...copies) {
  const byProgress = (a, b) =>
    a.points.length - b.points.length || a.draw_seconds - b.draw_seconds || a.think_seconds - b.think_seconds;
  return copies.filter(Boolean).sort(byProgress).at(-1);
}

function storeWork(work) {
  store(workKey(work), furthest(stored(workKey(work)), work));
}

async function sendAnswer(key, answer) {
  const reply = await post("/answer", answer);
  if (reply.trouble) return reply;
  forget(key);
  if (!reply.refusal) forget(workKey(answer));
  if (reply.refusal) return { saved: false, message: `That answer was not saved. ${reply.refusal}` };
  return reply;
}

// Stores a finished answer, with its participant and its times, and sends it until the server replies.
async function saveAnswer(answer, onTrouble) {
  const key = `${ANSWER_PREFIX}${Date.now()} ${workKey(answer)}`;
  const isStored = store(key, answer);
  const askBeforeLeaving = (event) => event.preventDefault();
  if (!isStored) addEventListener("beforeunload", askBeforeLeaving);
  let reply = await sendAnswer(key, answer);
  while (reply.trouble) {
    onTrouble(reply.trouble, isStored);
    await sleep(RETRY_MILLISECONDS);
    reply = await sendAnswer(key, answer);
  }
  removeEventListener("beforeunload", askBeforeLeaving);
  return reply;
}

function storedAnswerKeys() {
  try {
    return Object.keys(localStorage).filter((key) => key.startsWith(ANSWER_PREFIX)).sort();
  } catch {
    return [];
  }
}

// Sends what other pages of this session left behind, oldest first. Returns each participant and reply.
async function sendStoredAnswers() {
  const replies = [];
  for (const key of storedAnswerKeys()) {
    const answer = stored(key);
    if (answer) replies.push({ participant: answer.participant, ...(await sendAnswer(key, answer)) });
  }
  return replies;
}
