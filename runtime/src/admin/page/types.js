// The shapes of egressd's answers, for the type checker. No browser loads this file.
// A time that is a number is in milliseconds since the Unix epoch.

/**
 * @template Item
 * @typedef {{items: Item[], count: number, is_partial?: boolean, last?: string | null}} Some
 */

/**
 * @typedef {Record<
 *   "events" | "allowed" | "flagged" | "denied" | "secrets" | "bytes_up" | "bytes_down" | "bytes_blocked", number
 * >} Sum
 * @typedef {{name: string, sum: Sum, earliest: number, latest: number, is_session: boolean, course?: Course}} Party
 * @typedef {{start: number, seconds_per_bar: number, bars: Sum[]}} Series
 * @typedef {{lead: string, key: string | null, text: string}} Remedy
 * @typedef {{what: string, advice: string | null, remedies: Remedy[]}} Explanation
 * @typedef {{
 *   place: string, id: number, time: number, run: string, kind: string, verdict: string, client: string,
 *   host: string, port: number, target: string, rule: string, reason: string, bytes_up: number,
 *   bytes_down: number, count: number, details: Record<string, string | number | boolean>,
 *   explanation: Explanation | null,
 * }} Row
 * @typedef {{key: string, count: number, variants: {count: number, row: Row}[]}} Group
 * @typedef {{
 *   id: string, start: Row | null, end: Row | null, is_running: boolean, replica: string,
 *   earliest: number, latest: number,
 * }} Course
 * @typedef {Record<"requests" | "input_tokens" | "cached_tokens" | "output_tokens", number>} Usage
 * @typedef {{
 *   total: Party, chart: Series, hosts: Some<Party>, clients: Some<Party>, rules: Some<Party>,
 *   models: {name: string, usage: Usage}[], denials: Some<Group>, secrets: Some<Group>, events: Some<Row>,
 *   commands: Some<Row>, questions: Some<Row>, files: Some<Row>, run: Course | null,
 *   list: Some<Party> | null, lost: number, damaged: number,
 *   progress: {read: number, unread: number, is_whole: boolean, removed: number},
 * }} Overview
 * @typedef {{
 *   id: string, expires_at: string, session_id: string, kind: string, target: string, rule: string,
 *   fields: {count: number, covers: string | null, requests: string[], has_more_requests: boolean, has_left: boolean},
 * }} Approval
 * @typedef {{
 *   now: number, mode: "ui" | "run" | "serve", home: string | null, is_fleet: boolean, state: string,
 *   reopening: string, has_ended: boolean, alarms: string[], may_answer: boolean,
 *   approvals: Approval[], approvals_waiting: number,
 * }} Status
 * @typedef {{status: "verifies", events: number, is_whole: boolean}
 *   | {status: "tampered" | "unchecked", why: string} | {status: "absent"}} Integrity
 * @typedef {{
 *   id: string, path: string, change: string, held: string | null, added: number | null,
 *   removed: number | null, notes: string[], patch: string, is_cut: boolean, undo: string | null,
 *   remark: string | null,
 * }} ChangedFile
 * @typedef {Some<ChangedFile> & {to_undo: number}} Changes
 * @typedef {{id: string, done: number, left: number, remarks: string[]}} Outcome
 * @typedef {{
 *   id: string, client: string | null, kind: string, subject: string, is_allowed: boolean, by: string,
 *   expires_at: string | null,
 * }} Standing
 * @typedef {{
 *   name: string, role: string, allow: string[], source: string | null, expires_at: string | null, by: string,
 * }} Client
 * @typedef {{client?: string, host?: string, all?: boolean, note: string, by: string, created_at: string}} Stop
 * @typedef {{answers: Some<Standing> | null, clients: Some<Client> | null, stops: Some<Stop> | null}} Access
 */

export {};
