// Rules that crossed the model's thresholds, sorted by what made them cross.

const MOVES = {
  up: "Became stronger",
  down: "Became weaker",
  line: "Crossed only because the minimum moved",
};

function drawChanges({ shop, choices, wanted }) {
  byId("changes").hidden = wanted?.size === 0;
  const changes = wanted ? shop.changes.filter(change => holdsAny(change, wanted)) : shop.changes;
  const groups = Object.fromEntries(
    Object.keys(MOVES).map(move => [move, changes.filter(one => moveOf(one) === move)]),
  );
  const shown = Object.hasOwn(MOVES, choices.moved)
    ? choices.moved
    : (Object.keys(MOVES).find(move => groups[move].length) ?? "up");
  setOptions(
    "moved",
    Object.entries(MOVES).map(([move, title]) => [move, `${title} (${whole(groups[move].length)})`]),
    shown,
  );
  byId("moved-label").hidden = !changes.length;

  const thresholds = `at least ${counted(shop.line, "basket")} and a share of ${facts.min_confidence}`;
  const leftOut = shop.totals.changes - shop.changes.length;
  say(
    "changes-about",
    `A finding counts as established when it has ${thresholds}.`,
    !changes.length && `None${wanted ? " of these" : ""} has crossed that mark in the latest updates.`,
    changes.length > 0 &&
      `In the latest updates ${whole(groups.up.length)} rose above that mark and ${whole(groups.down.length)} fell below it.`,
    groups.line.length > 0 &&
      `Another ${whole(groups.line.length)} crossed only because the minimum itself moved, as it does with the total number of baskets.`,
    leftOut > 0 && `This page had no room for ${counted(leftOut, "older or smaller change")}.`,
  );
  drawTable("changes-table", CHANGE_COLUMNS, groups[shown], { first: 8, printed: 25 });
}

function crossedTheLine({ before, after, appeared }) {
  const { count, line } = appeared ? before : after;
  return (count ?? 0) < line;
}

// It is the minimum's doing if the finding would not have crossed the earlier one.
function moveOf(change) {
  const { before, after, appeared } = change;
  // A count that is no longer kept is taken to have stayed as it was.
  const count = after.count ?? before.count;
  const wouldStay = appeared ? count < before.line : count >= before.line && count < after.line;
  return crossedTheLine(change) && wouldStay ? "line" : appeared ? "up" : "down";
}

function reasonFor(change) {
  const { before, after, appeared } = change;
  if (moveOf(change) === "line") {
    return `The minimum ${appeared ? "fell" : "rose"} from ${whole(before.line)} to ${counted(after.line, "basket")}`;
  }
  if (crossedTheLine(change)) return `Bought together ${appeared ? "more" : "less"}`;
  if (appeared ? after.count > before.count : after.count < before.count) {
    return `The share ${appeared ? "rose to" : "fell below"} ${facts.min_confidence}`;
  }
  return `The first product sold ${appeared ? "less" : "more"} without the second`;
}

// The model keeps no count for what is well below its minimum.
const countAt = ({ count, line }) => (count || line === 1 ? whole(count ?? 0) : `under ${whole(line)}`);
// Rounded down, so that a share just under the mark does not seem to reach it.
const shareAt = ({ count, left_count }) =>
  count && left_count ? `${tenths(Math.floor((1000 * count) / left_count) / 10)}%` : "?";

const CHANGE_COLUMNS = [
  ...SIDE_COLUMNS,
  { title: "Baskets", kind: "number", cell: ({ before, after }) => `${countAt(before)} → ${countAt(after)}` },
  { title: "Share", kind: "number", cell: ({ before, after }) => `${shareAt(before)} → ${shareAt(after)}` },
  { title: "Why", cell: reasonFor },
  { title: "When", kind: "short", cell: change => day(change.at) },
];
