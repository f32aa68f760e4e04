// The pages are whole without this script. It keeps them up to date, and asks before what cannot be undone.
(function () {
  "use strict";
  const EVERY = 3000;
  const page = () => document.getElementById("ensembles");

  // A notice is shown once, and not again on a reload.
  const address = new URL(location.href);
  if (address.searchParams.has("done")) {
    address.searchParams.delete("done");
    history.replaceState(null, "", address);
  }

  document.addEventListener("submit", (event) => {
    const question = event.submitter?.dataset.confirm;
    if (question && !confirm(question)) event.preventDefault();
  });
  document.addEventListener("change", (event) => {
    if (event.target.matches("[data-submit]")) event.target.form.submit();
  });

  // Nothing is replaced under someone who is reading, typing or about to press a button.
  const inUse = () =>
    !getSelection().isCollapsed ||
    page().querySelector("form:hover, .review:hover, :focus-visible, select:focus, details[open], .collapse.show");

  function report(text, dot) {
    const [light, label] = document.getElementById("live").children;
    light.className = `status-dot ${dot}`;
    label.textContent = text;
  }

  function replace(fresh) {
    const scrollers = () => [...page().querySelectorAll(".graph, .table-responsive, pre")];
    const places = scrollers().map((each) => [each.scrollLeft, each.scrollTop]);
    page().replaceWith(fresh);
    scrollers().forEach((each, place) => each.scrollTo(...(places[place] ?? [0, 0])));
  }

  async function refresh() {
    if (!document.hidden) {
      try {
        const reply = await fetch(location.href, { redirect: "error", signal: AbortSignal.timeout(20000) });
        const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("ensembles");
        if (!fresh) throw new Error(reply.statusText);
        if (inUse()) report("Paused while in use", "");
        else replace(fresh);
      } catch {
        report("Out of date: Flower does not answer", "status-dot-error");
      }
    }
    schedule();
  }

  function schedule() {
    if (page().hasAttribute("data-live")) setTimeout(refresh, EVERY);
  }
  schedule();
})();
