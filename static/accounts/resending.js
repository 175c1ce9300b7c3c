// A form that was refused is shown in the answer to its POST. This makes a reload ask for the
// page, and not send the form again.

history.replaceState(history.state, "");
