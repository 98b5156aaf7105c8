"""The travelling salesperson problem: the shortest closed tour through cities on a grid."""
