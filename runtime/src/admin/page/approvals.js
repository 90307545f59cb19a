// The actions that wait for a person, and their buttons.

import { Refusal, sendAnswer } from "./api.js";
import { KeyedList, borrowed, byId, dotted, folded, make, setText } from "./dom.js";
import { countdown, number } from "./format.js";
import { announce, setBanner } from "./status.js";
import { named } from "./view.js";

/** @typedef {import("./types.js").Approval} Approval */

/** After the buttons have moved, a click is ignored for this long: it may be meant for another action. */
const SETTLE_MS = 700;
const LATE_NOTICE_MS = 10_000;

const ANSWERS = [
  { label: "Allow once", decision: "approve", scope: "once", className: "primary" },
  { label: "Allow for this run", decision: "approve", scope: "run", className: "" },
  { label: "Always allow", decision: "approve", scope: "always", className: "" },
  { label: "Deny once", decision: "deny", scope: "once", className: "danger" },
  { label: "Deny for this run", decision: "deny", scope: "run", className: "danger" },
  { label: "Always deny", decision: "deny", scope: "always", className: "danger" },
];

/** @type {Record<string, string>} */
const KINDS = { network: "Connection", command: "Command", file: "File", tool: "MCP tool" };

let [mayAnswer, isFleet] = [false, false];
const list = new KeyedList(byId("approval-list"), (/** @type {Approval} */ { id }) => `${id} ${mayAnswer}`, card);
/** By egressd's clock, which may differ from the browser's. */
let now = 0;
let settledAt = 0;
let settling = 0;

document.addEventListener("shifted", holdButtons);
byId("waiting").addEventListener("click", () => byId("approvals-title").focus());

/** @param {Pick<import("./types.js").Status, "now" | "approvals" | "approvals_waiting" | "may_answer" | "is_fleet">} status */
export function showApprovals(status) {
  const { approvals, approvals_waiting: waiting } = status;
  const section = byId("approvals");
  const hadFocus = section.contains(document.activeElement);
  [now, mayAnswer, isFleet] = [status.now, status.may_answer, status.is_fleet];
  const { added, removed } = list.show(approvals);
  section.hidden = byId("waiting").hidden = waiting === 0;
  setText(byId("waiting"), `${number(waiting)} waiting`);
  const more = waiting - approvals.length;
  setText(byId("approvals-more"), more ? `${number(more)} more will appear as these are answered.` : "");
  document.title = waiting ? `(${waiting}) waiting · egressd` : "egressd";
  // One that joins the end of the list moves no other.
  if (removed || (added.length > 0 && added.length === approvals.length)) holdButtons();
  if (added[0]) announce(`Waiting for approval: ${added[0].target}`);
  // The focus goes to a heading, never to another action's button.
  if (hadFocus && (section.hidden || !section.contains(document.activeElement))) {
    byId(section.hidden ? "top" : "approvals-title").focus({ preventScroll: true });
  }
}

function holdButtons() {
  settledAt = performance.now() + SETTLE_MS;
  markButtons(true);
  clearTimeout(settling);
  settling = setTimeout(() => markButtons(false), SETTLE_MS + 1);
}

/** @param {boolean} isHeld */
function markButtons(isHeld) {
  for (const button of byId("approval-list").querySelectorAll("button")) {
    button.setAttribute("aria-disabled", String(isHeld));
  }
}

/** @param {Approval} approval */
function card(approval) {
  const { id, kind, target, rule, session_id: client, fields: { covers } } = approval;
  const subject = make("p", "subject", borrowed(target, "code"));
  subject.id = `approval-${id}`;
  const [alike, requestList] = [make("span", ""), make("ul", "targets")];
  let drawnRequests = "";
  const facts = dotted(KINDS[kind] ?? kind, client && make("span", "", "from ", named("client", client)), borrowed(rule, "code"));
  const about = make("div", "about", subject, requestList, make("p", "hint", ...facts, alike));
  if (covers && covers !== target) {
    about.append(make("p", "hint", "A lasting answer covers ", borrowed(covers, "code")));
  }
  const gone = make("p", "gone", "Its client has stopped waiting. A lasting answer still counts when it tries again.");
  about.append(gone);
  const [left, problem] = [make("span", "left"), make("p", "problem")];
  problem.role = "alert";
  let isSending = false;

  const offered = ANSWERS.filter(() => mayAnswer).filter(({ scope }) => scope !== "always" || covers !== null);
  const buttons = offered.map(({ label, decision, scope, className }) => {
    const button = make("button", className, isFleet ? label.replace("this run", "a day") : label);
    Object.assign(button.dataset, { decision, scope });
    button.setAttribute("aria-describedby", subject.id);
    button.addEventListener("click", async () => {
      if (isSending || performance.now() < settledAt) return;
      isSending = true;
      try {
        await sendAnswer(id, decision, scope);
        announce(`${decision === "deny" ? "Denied" : "Allowed"}: ${target}`);
      } catch (error) {
        isSending = false;
        showFailure(error, problem);
      }
      document.dispatchEvent(new Event("answered"));
    });
    return button;
  });

  const elsewhere = make("p", "hint elsewhere", "The policy's approvals.via does not list admin, so it cannot be answered here.");
  const answers = make("div", `answers of-${buttons.length}`, ...buttons);
  return {
    element: make("li", "approval", about, left, mayAnswer ? answers : elsewhere, problem),
    update(/** @type {Approval} */ { expires_at, fields: { count, requests, has_more_requests, has_left } }) {
      if (drawnRequests !== JSON.stringify([requests, has_more_requests])) {
        // An answer is also for a request that has only just joined.
        if (drawnRequests) holdButtons();
        drawnRequests = JSON.stringify([requests, has_more_requests]);
        const unsaid = requests.filter((request) => request !== target.replace(/ [^/]*/, " "));
        const items = unsaid.map((request) => make("li", "", folded(request, "code")));
        requestList.replaceChildren(...items, ...(has_more_requests ? [make("li", "hint", "and others")] : []));
      }
      gone.hidden = !has_left;
      setText(left, `${countdown(Date.parse(expires_at) - now)} left`);
      setText(alike, count > 1 ? ` · ${number(count)} alike` : "");
    },
  };
}

/** @param {unknown} error @param {HTMLElement} problem */
function showFailure(error, problem) {
  if (!(error instanceof Refusal)) {
    setText(problem, "egressd did not answer. Try again.");
  } else if (error.status === 404) {
    // Its card is about to go, and must not look as if this answer had counted.
    setBanner("late", "warn", "Your answer came too late: the action had timed out, or was answered elsewhere.");
    setTimeout(() => setBanner("late", "warn", null), LATE_NOTICE_MS);
  } else {
    problem.replaceChildren(borrowed(error.message));
  }
}
