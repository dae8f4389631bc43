// Keeps a solution in a cookie: for the login form around this script, or on the challenge page
// for the form that it returns to. It is served with the provider's script, which has solve().

// A form that waits longer than this is sent without a solution, as it may not need one.
const LONGEST_WAIT = 15000;
// The challenge page stays this long after solving, so that its last message is read or heard.
const READING_TIME = 1500;

const widget = document.currentScript.parentElement;
const options = widget.dataset;
const say = (text) => (widget.querySelector("[role=status]").textContent = text);
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let solution = null;
let renewal = null;

// Date.now() goes on while a laptop sleeps, which timers don't.
const isReady = () => solution !== null && solution.triesLeft > 0 && Date.now() < solution.until;

function setCookie() {
  const secure = location.protocol === "https:" ? "; Secure" : "";
  const attributes = `Path=/; Max-Age=${options.lifetime}; SameSite=Lax${secure}`;
  document.cookie = `${options.cookie}=${encodeURIComponent(solution.text)}; ${attributes}`;
}

async function fetchAndSolve() {
  // The last tenth of its life is left for the form to reach the server.
  const until = Date.now() + options.lifetime * 900;
  const response = await fetch(options.source);
  if (!response.ok) throw new Error(`The request for a challenge got ${response.status}.`);
  const element = document.createElement("div");
  widget.querySelector("[data-provider]").replaceChildren(element);
  const text = await solve(await response.json(), element);
  solution = { text, until, triesLeft: Number(options.tries) };
  setCookie();
}

// It never rejects: isReady() tells how it went.
function renew() {
  renewal = renewal || fetchAndSolve().catch(console.error).finally(() => (renewal = null));
  return renewal;
}

function keepReadyFor(form) {
  let isWaiting = false;
  let hasWaited = false;

  async function onSubmit(event) {
    if (isReady()) {
      setCookie(); // Another tab may have replaced it.
      solution.triesLeft--;
    } else if (!hasWaited) {
      // The site's own handlers get the event that we send afterwards.
      event.preventDefault();
      event.stopImmediatePropagation();
      if (isWaiting) return;
      isWaiting = true;
      say(options.working);
      await Promise.race([renew(), sleep(LONGEST_WAIT)]);
      say("");
      [isWaiting, hasWaited] = [false, true];
      (form.requestSubmit || HTMLFormElement.prototype.submit).call(form, event.submitter);
      hasWaited = false;
    }
  }

  form.addEventListener("submit", onSubmit, { capture: true });
  form.addEventListener("input", () => solution && !isReady() && renew());
  // A form in a site's header must not make every visitor solve on every page.
  if (new URL(options.source, location).pathname === location.pathname) renew();
  else form.addEventListener("input", renew, { once: true });
}

async function solveAndReturn() {
  // The page shows the other ways in until this script runs, in case it is blocked.
  const alternatives = document.getElementById("ratelimit-alternatives") || {};
  alternatives.hidden = true;
  say(options.working);
  await renew();
  say(solution ? options.done : options.failed);
  alternatives.hidden = solution !== null;
  await sleep(READING_TIME);
  if (solution) location.replace(options.returnTo);
}

if (options.returnTo) solveAndReturn();
else if (widget.closest("form")) keepReadyFor(widget.closest("form"));
else console.error("{% ratelimit_challenge %} must be inside the login's <form>.");
