// What playing and reviewing share: the welcome form, the status, asking for an item, and the farewell.
const STATUS = { saving: "Saving…", saved: "Saved.", waiting: "Waiting to save…", refused: "Not saved." };

let person = null; // the code and the group, once they have been given

function setText(element, text) {
  // A screen reader repeats whatever is written, even if it is the same.
  if (element.textContent !== text) element.textContent = text;
}

function say(...sentences) {
  const text = sentences.filter(Boolean).join(" ");
  if (text !== byId("message").textContent) byId("notes").scrollTop = 0;
  setText(byId("message"), text);
  byId("message").hidden = !text;
}

function showStatus(state = "") {
  byId("status").dataset.state = state;
  setText(byId("status"), STATUS[state] ?? "");
}

function showWaiting(trouble, isStored = true) {
  showStatus("waiting");
  const kept = "Your answer is not saved yet. This browser keeps it, even if you close the page, and sends it when it can.";
  say(isStored ? kept : "Your answer is not saved yet. Keep this page open, and it will be sent again.", trouble);
}

// With `disabled`, a button would lose the keyboard's focus.
function enable(ids, isEnabled) {
  for (const id of ids) byId(id).setAttribute("aria-disabled", !isEnabled);
}

// Returns the server's reply, however long that takes.
async function save(answer) {
  showStatus("saving");
  zoomOut();
  const reply = await saveAnswer({ ...person, ...answer }, showWaiting);
  showStatus(reply.saved ? "saved" : "refused");
  say(reply.message);
  return reply;
}

// Returns the next item, or `trouble`. An item whose answer is still waiting must not be shown again.
async function askForItem() {
  const isOwn = (reply) => foldedCode(reply.participant) === foldedCode(person.participant);
  const earlier = (await sendStoredAnswers()).filter(isOwn);
  const waiting = earlier.find((reply) => reply.trouble);
  if (waiting) return { trouble: `Your last answer is still waiting to be saved. ${waiting.trouble}` };
  const item = await post("/next", person);
  if (item.trouble || item.refusal) return { trouble: item.trouble ?? item.refusal };
  person.group = item.group ?? person.group;
  return item;
}

function showWork(item, rules, shownPictures) {
  pictures = shownPictures;
  byId("welcome").hidden = true;
  byId("work").hidden = false;
  document.body.className = "working";
  byId("progress").textContent = `${item.done + 1} of ${item.total}`;
  byId("rules").textContent = rules;
  byId("notes").scrollTop = 0;
  paint();
}

function showFarewell(more = "") {
  byId("welcome").hidden = byId("work").hidden = true;
  document.body.className = "";
  byId("progress").textContent = byId("rules").textContent = "";
  Object.assign(byId("farewell"), { hidden: false, textContent: `That was the last one. Thank you. ${more}` });
  byId("farewell").focus();
}

// These need no code, because each holds its own. Whoever has started since is not told about them.
async function saveEarlierAnswers() {
  if (storedAnswerKeys().length) showStatus("saving");
  while (storedAnswerKeys().length) {
    const replies = await sendStoredAnswers();
    const waiting = replies.find((reply) => reply.trouble);
    const refused = replies.find((reply) => reply.saved === false);
    if (!byId("welcome").hidden) {
      if (waiting) {
        showStatus("waiting");
        say("An earlier answer is waiting in this browser.", waiting.trouble);
      } else {
        showStatus(refused ? "refused" : "saved");
        say(refused?.message ?? "An earlier answer was waiting in this browser, and has now been saved.");
      }
    }
    if (!waiting) return;
    await sleep(RETRY_MILLISECONDS);
  }
}

function openPage(showItem) {
  listenToPresses();
  listenToSizes();
  byId("welcome").onsubmit = async (event) => {
    event.preventDefault();
    if (isDisabled(byId("start"))) return;
    enable(["start"], false);
    person = Object.fromEntries(new FormData(event.target));
    const item = await askForItem();
    if (item.trouble) {
      enable(["start"], true);
      say(item.trouble);
      byId("message").scrollIntoView({ block: "nearest" });
      return;
    }
    showStatus();
    say(item.message);
    await showItem(item);
  };
  saveEarlierAnswers();
}
