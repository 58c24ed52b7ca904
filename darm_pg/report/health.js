// Whether the figures are current: a sentence at the top for the reader, and the details at the end.

const CAPTURE = {
  ok: "Change capture works.",
  interrupted: "Change capture was interrupted, so the next run rebuilds.",
  broken: "Change capture is broken.",
  unknown: "Change capture was not inspected, because that takes the owner or a worker.",
};

const RUN_COLUMNS = [
  { title: "Started", kind: "short", cell: run => moment(run.started_at) },
  { title: "Mode", kind: "short", cell: run => run.mode },
  { title: "Reason", cell: run => run.reason },
  { title: "Baskets", kind: "number", cell: run => whole(run.baskets) },
  { title: "Added", kind: "number", cell: run => whole(run.inserted) },
  { title: "Removed", kind: "number", cell: run => whole(run.deleted) },
  { title: "Frequent itemsets", kind: "number", cell: run => whole(run.frequent) },
  { title: "Seconds", kind: "number", cell: run => amount(run.seconds) },
];

function drawHealth() {
  const { status } = facts;
  const asOf = status.last_success_at
    ? `These figures are from ${moment(status.last_success_at)}.`
    : "There are no figures yet.";
  const isBehind = status.pending !== 0 || status.capture === "interrupted";
  if (status.problems.length)
    say("notice", asOf, "Updating has failed, so they may be out of date. The cause is at the end of this page.");
  else say("notice", isBehind && `${asOf} Sales that changed since then are not counted yet.`);
  byId("notice").classList.toggle("bad", status.problems.length > 0);

  const notes = facts.notes.filter(note => !(status.last_error && note.includes(status.last_error)));
  const summary = [
    `Model ${facts.model} mines ${facts.source} with ${facts.thresholds}.`,
    status.pending !== null && `Logged rows waiting for the next run: ${whole(status.pending)}.`,
    CAPTURE[status.capture],
    facts.runs.length > 0 && "Runs that found nothing to do are not listed.",
  ];
  byId("health-about").replaceChildren(
    ...status.problems.map(text => element("p", { class: "notice bad" }, text)),
    ...[...status.warnings, ...notes].map(text => element("p", { class: "notice" }, text)),
    element("p", {}, summary.filter(Boolean).join(" ")),
  );
  drawTable("runs-table", RUN_COLUMNS, facts.runs, { first: 5 });
  say("written", `Written by darm-pg on ${moment(facts.written_at)}. This page does not update itself.`);
}
