// A sign-in link holds its token after the #. It fills the form but does not send it, so that no
// other site can sign a visitor in as someone else.
if (location.hash) {
  document.getElementById("token").value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
}
