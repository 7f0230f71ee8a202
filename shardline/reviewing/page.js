"use strict";
const POLL_MILLISECONDS = 1500, DWELL_MILLISECONDS = 120, SMALL_SIDE = 100, KEPT_UNDOS = 200, SHOWN_CLASSES = 40;
const ABOUT = {
  suspects: ["Suspect labels", "The model disagrees with these labels. A hard image can be a suspect too."],
  mistakes: ["Mistakes", "The last run's worst predictions on images that it had not learned from."],
  conflicts: ["Conflicts", "Copies of one image that have different labels."],
  unfamiliar: ["Unfamiliar", "Unlike the training images. Exclude those that don't belong."],
  unlabelled: ["Unlabelled", "Label these in order, and the suggestions improve. Then take the surest a page at a time."],
  reviewed: ["Reviewed", "Your decisions, the latest first. They are in corrections.csv."],
  all: ["All", "Every image."],
};
const FILTERS = {class: "classes", split: "splits", slice: "slices"};

const byId = id => document.getElementById(id);
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(child => child || child === 0));
  return element;
};
const key = name => make("kbd", {}, name);
const count = number => number.toLocaleString("en");
const spell = labels => labels.length ? labels.join(", ") : "no label";
const same = (some, others) => !!some && !!others && some.length === others.length && some.every(name => others.includes(name));
// Bad news stays until there is other news.
function say(text, className = "") {
  clearTimeout(say.timer);
  if (text && !className) say.timer = setTimeout(say, 4000, "");
  return Object.assign(byId("toast"), {textContent: text, className});
}

let state, view = {cards: [], total: 0, first: 0}, queue = location.hash.slice(1), page = 0, place = 0;
let visitor;  // A neighbour that was clicked, and is not in the list.
let draft;  // The labels that are being put together for a multi-label image.
let isWholeGroup = false, groupSize = 1, selection = new Set(), dwelling, shownKey;
// Writes go out in order, and only the answer to the latest question is drawn.
let writes = Promise.resolve(), unsaved = 0, asked = 0;
const undos = JSON.parse(sessionStorage.undos || "[]");

const current = () => visitor || view.cards[place];
const isMultiLabel = () => state.is_multi_label || byId("several").checked;

async function call(path, body) {
  const options = body && {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)};
  const answer = await fetch(path, options).then(response => response.json(), () => ({error: "The server does not answer. Is `shardline review` still running?"}));
  if (answer.error) throw new Error(answer.error);
  return answer;
}

// With `keepsFocus`, the image in view stays there, so that no key meant for it lands on another.
async function load(keepsFocus) {
  const turn = ++asked, query = new URLSearchParams({page});
  for (const id of [...Object.keys(FILTERS), "surest"]) query.set(id, byId(id).value);
  const found = await call(`queue/${queue}?${query}`);
  if (turn !== asked || unsaved) return;
  const shown = keepsFocus && view.cards[place], index = shown ? found.cards.findIndex(card => card.key === shown.key) : -1;
  if (shown) found.cards.splice(place = Math.min(place, found.cards.length - (index >= 0)), 0, index < 0 ? shown : found.cards.splice(index, 1)[0]);
  view = found;
  page = view.first / view.size;
  place = Math.max(0, Math.min(place, view.cards.length - 1));
  selection = new Set(view.cards.map(card => card.key).filter(own => selection.has(own)));
  drawState(found.state);
  drawList();
}

function show(name, number = 0, at = 0) {
  queue = location.hash = name;
  [page, place, visitor, view.cards] = [number, at, null, []];
  return load().catch(fail);
}

const fail = error => say(error.message, "bad");

function write(action) {
  unsaved++;
  writes = writes.then(action).then(() => true, error => { say(`Not saved. ${error.message}`, "bad"); return false; }).then(isSaved => {
    sessionStorage.undos = JSON.stringify(undos.slice(-KEPT_UNDOS));
    if (!--unsaved) load(isSaved).catch(isSaved ? fail : () => {});
  }).catch(fail);
}

// Without `labels`, each image gets its own suggestion.
function decide(action, labels) {
  const chosen = selection.size && !visitor ? view.cards.filter(card => selection.has(card.key)) : [current()];
  const cards = chosen.filter(card => card && (action === "label" ? labels || card.suggested : action !== "confirm" || card.labels || card.was));
  if (!cards.length) return;
  const decisions = cards.map(card => ({key: card.key, action, labels: labels || card.suggested || [], whole_group: isWholeGroup}));
  const at = [queue, page, cards[0].key];
  write(async () => {
    const {changes} = await call("decide", {decisions});
    undos.push({changes, at});
    const what = {label: labels || cards.length === 1 ? spell(decisions[0].labels) : "labelled as suggested", confirm: "confirmed", exclude: "excluded", reset: "reset"};
    say(`Saved. ${changes.length > 1 ? `${count(changes.length)} images` : cards[0].file}: ${what[action]}.`);
  });
  if (visitor) visitor = null;
  else if (queue === "all") place = Math.min(place + (action !== "reset"), view.cards.length - 1);
  else if (queue !== "reviewed" || action === "reset") view.cards = view.cards.filter(card => !cards.includes(card));
  if (isWholeGroup) view.cards = [];  // The next image may be one of the group.
  place = Math.min(place, Math.max(0, view.cards.length - 1));
  selection.clear();
  shownKey = null;
  drawList();
}

function undo() {
  write(async () => {
    if (!undos.length) return;
    const {changes, at} = undos.pop();
    await call("undo", {changes});
    say("Undone.");
    [queue, page] = at;
    [visitor, view.cards] = [null, [(await call(`item/${at[2]}`)).card]];
    place = 0;
  });
}

function pick(name) {
  if (!current() || !name) return;
  if (!isMultiLabel()) return decide("label", [name]);
  const labels = draft || current().suggested || current().labels || [];
  draft = labels.includes(name) ? labels.filter(own => own !== name) : [...labels, name];
  drawActions();
}

function move(steps) {
  const next = place + steps * !visitor;
  if (next >= view.cards.length && view.first + view.size < view.total) return show(queue, page + 1);
  if (next < 0 && page) return show(queue, page - 1, view.size - 1);
  [place, visitor] = [Math.max(0, Math.min(next, view.cards.length - 1)), null];
  drawList();
}

function select(cards) {
  const isOn = !cards.every(card => selection.has(card.key));
  for (const card of cards) selection[isOn ? "add" : "delete"](card.key);
  drawList();
}

function nameClasses(change) {
  const classes = change(state.classes.filter(([, , isOwn]) => !isOwn).map(([name]) => name));
  state.classes = [...state.classes.filter(([, , isOwn]) => isOwn), ...classes.map(name => [name, 0, false])];
  write(() => call("classes", {classes}));
}

// What is typed, in the spelling of a class if it is one. Otherwise it becomes one.
function typedClass() {
  const text = byId("typed").value.trim().normalize(), names = state.classes.map(([name]) => name);
  const known = names.includes(text) ? text : names.find(name => name.toLowerCase() === text.toLowerCase());
  byId("typed").value = "";
  if (text && !known && !state.targets.length) nameClasses(classes => [...classes, text]);
  return known || text;
}

function drawState(found) {
  const isSame = name => JSON.stringify(found[name]) === JSON.stringify(state?.[name]), old = state;
  const changed = Object.keys(found).filter(name => !isSame(name));
  state = found;
  document.title = `${byId("name").textContent = state.name}: Shardline review`;
  byId("report").hidden = !state.is_trained;
  byId("undo").disabled = !undos.length;
  byId("train").disabled = !!state.training?.is_running;
  byId("train").textContent = (state.is_trained ? "Train again" : "Train") + (state.untrained ? ` (${count(state.untrained)} changed)` : "");
  byId("progress").textContent = state.embedded ? `Reading features for suggestions: ${state.embedded.map(count).join(" of ")}` : "";
  byId("notes").replaceChildren(...state.notes.map(text => make("p", {className: "banner warning"}, text)));
  byId("about").textContent = ABOUT[queue][1];
  byId("surest").hidden = queue !== "unlabelled" || !state.suggests;
  byId("labelling").hidden = !state.has_labels;
  byId("several-box").hidden = state.is_multi_label || !state.suggests;
  byId("only").hidden = state.targets.length > 0;
  if (state.targets.length) byId("typed").placeholder = byId("typed").ariaLabel = `Type ${state.targets.join("; ")} (N)`;
  if (changed.includes("queues") || byId("queues").shown !== queue) byId("queues").replaceChildren(...state.queues
    .filter(([name, size]) => size || name === queue)
    .map(([name, size]) => {
      const button = make("button", {id: `queue-${name}`, onclick: () => show(name)}, `${ABOUT[name][0]} ${count(size)}`);
      button.setAttribute("aria-pressed", name === queue);
      return button;
    }));
  byId("queues").shown = queue;
  for (const [id, plural] of changed.includes("filters") ? Object.entries(FILTERS) : []) {
    const value = byId(id).value;
    byId(id).replaceChildren(new Option(`All ${plural}`, ""), ...state.filters[id].map(name => new Option(name, name, false, name === value)));
    byId(id).hidden = state.filters[id].length < 2;
  }
  if (changed.includes("filters")) byId("names").replaceChildren(...state.classes.map(([name]) => new Option(name, name)));
  if (changed.includes("training") && state.training) drawTraining(state.training);
  if (old && JSON.stringify(old.revision.slice(1)) !== JSON.stringify(state.revision.slice(1))) byId("views").shown = null;
}

function drawTraining({is_running, text, share, tone, headline, lines}) {
  const parts = is_running
    ? [make("strong", {}, "Training"), make("progress", share > 0 && share < 1 ? {value: share} : {}), make("p", {className: "note"}, text)]
    : [make("button", {style: "float: right", onclick: () => { byId("training").hidden = true; }}, "Close"), make("strong", {}, headline), ...lines.map(line => make("p", {}, line))];
  Object.assign(byId("training"), {hidden: false, className: `banner ${tone || ""}`}).replaceChildren(...parts);
}

function picture(source, alt) {
  const image = make("img", {src: source, alt, onload: () => image.classList.toggle("small", image.naturalWidth < SMALL_SIDE)});
  return image;
}

function cardOf(card, onclick) {
  const label = card.state === "excluded" ? "excluded" : !state.has_labels ? card.reasons[0] || card.split : card.labels ? spell(card.labels) : "?";
  const hint = !card.state && card.suggested && !same(card.suggested, card.labels) && make("b", {}, ` → ${spell(card.suggested)}`);
  const caption = make("div", {}, card.state === "reviewed" && "✓ ", make("bdi", {}, label), hint);
  return make("div", {className: `card ${card.state || ""}`, title: card.file, onclick}, picture(`image/${card.key}?side=240`, card.file), caption);
}

function drawList() {
  byId("cards").replaceChildren(...view.cards.map((card, index) => {
    const element = cardOf(card, event => {
      if (event.shiftKey) return select(view.cards.slice(Math.min(place, index), Math.max(place, index) + 1));
      if (event.ctrlKey || event.metaKey || event.target.type) return select([card]);
      [place, visitor] = [index, null];
      drawList();
      byId("focus").scrollIntoView({block: "nearest"});
    });
    element.classList.toggle("current", card === current());
    element.append(make("input", {type: "checkbox", checked: selection.has(card.key), ariaLabel: `Select ${card.file}`}));
    return element;
  }));
  const last = Math.min(view.total, view.first + view.size);
  byId("count").textContent = selection.size ? `${selection.size} selected` : view.total ? `${count(view.first + 1)} to ${count(last)} of ${count(view.total)}` : "Nothing is left here.";
  byId("earlier").disabled = !page;
  byId("later").disabled = last >= view.total;
  byId("focus").hidden = !current();
  if (!current()) return;
  if (shownKey !== current().key) [shownKey, draft, isWholeGroup, groupSize] = [current().key, null, false, 1];
  drawActions();
  drawFocus(current());
}

function drawActions() {
  const card = current(), many = selection.size && !visitor ? selection.size : 0, offered = draft || card.suggested;
  const label = (id, shortcut, text, isShown) => Object.assign(byId(id), {hidden: !isShown}).replaceChildren(key(shortcut), text);
  label("accept", "Enter", many && !draft ? `Accept ${many} suggestions` : offered && `${draft ? "Save" : "Accept"}: ${spell(offered)}`, offered || (many && state.has_labels));
  label("confirm", "C", many ? `Confirm ${many}` : card.labels?.length ? `Keep: ${spell(card.labels)}` : "Confirm", many || card.labels || card.was);
  label("whole", "G", `Whole group of ${count(groupSize)}`, groupSize > 1);
  byId("whole").setAttribute("aria-pressed", isWholeGroup);
  byId("reset").hidden = !card.state;
  const first = card.state === "excluded" ? "Excluded" : !card.labels ? "No label yet" : state.has_labels ? `Labelled ${spell(card.labels)}` : card.split;
  const was = card.state && card.was?.length && !same(card.was, card.labels) && `the source says ${spell(card.was)}`;
  byId("verdict").replaceChildren(make("strong", {}, first), make("span", {className: "note"}, ["", ...card.reasons, was].filter((own, n) => own || !n).join(" · ")));
  const marked = isMultiLabel() ? offered || card.labels || [] : [];
  byId("classes").replaceChildren(...state.classes.flatMap(([name, size, isOwn], index) => {
    if (index >= SHOWN_CLASSES && !marked.includes(name)) return [];
    const button = make("button", {onclick: () => pick(name)}, index < 10 && key(`${(index + 1) % 10}`), make("bdi", {}, name));
    button.setAttribute("aria-pressed", marked.includes(name));
    const remove = () => nameClasses(classes => classes.filter(own => own !== name));
    return size || isOwn ? [button] : [button, make("button", {onclick: remove, title: `Remove ${name}`}, "×")];
  }));
}

function figureOf(caption, large, ...layers) {
  const enlarge = () => {
    const image = make("img", {src: large, onload: () => { image.width = image.naturalWidth * Math.ceil(300 / Math.max(image.naturalWidth, image.naturalHeight)); }});
    byId("zoom").replaceChildren(image);
    byId("zoom").showModal();
  };
  return make("figure", {}, make("div", {className: "frame", onclick: enlarge}, ...layers), make("figcaption", {}, caption));
}

function drawFocus(card) {
  const views = byId("views"), label = (card.suggested || card.labels || [])[0], shown = `${card.key} ${label}`;
  const whole = () => picture(`image/${card.key}?side=1000`, card.file), large = `image/${card.key}`, isNew = views.shown !== shown;
  if (isNew) {
    const image = Object.assign(whole(), {onerror: () => call(large).catch(error => { image.alt = error.message; })});
    views.replaceChildren(figureOf("Click or press Z for its own pixels", large, image));
    byId("details").replaceChildren(make("p", {className: "note"}, card.file));
    byId("legend").replaceChildren();
  }
  views.shown = shown;
  clearTimeout(dwelling);
  // Nothing slow is asked about an image that is only passed over.
  dwelling = setTimeout(async () => {
    const found = await call(`item/${card.key}`).catch(fail);
    if (current()?.key !== card.key || !found.path) return;
    Object.assign(current(), {labels: found.card.labels, state: found.card.state});  // Another tab may have been quicker.
    drawDetails(found);
    if (views.children.length > 1 || views.asking === shown) return;
    views.asking = shown;
    if (state.suggests && label) {
      const heat = picture(`heat/${card.key}?${new URLSearchParams({class: label})}`, "");
      await heat.decode().then(() => views.shown === shown && views.append(figureOf(`Where it sees ${label}`, large, whole(), heat)), () => {});
    } else if (!state.suggests) {
      const {headline, pictures = [], rows = [], bars} = await call(`presentation/${card.key}`).catch(fail);
      const swatch = colour => colour && make("span", {style: `color: ${colour}`}, "■ ");
      if (views.shown === shown) {
        views.append(...pictures.map(([title, source]) => figureOf(title, source, picture(source, title))));
        byId("legend").replaceChildren(make("strong", {}, headline && `The trained model says: ${headline}`), ...rows.map((cells, row) => make("span", {}, swatch(bars[row]?.colour), cells.join(": "))));
      }
    }
    views.asking = null;
  }, DWELL_MILLISECONDS);
}

function drawDetails({path, slices, group, siblings, neighbours, chances}) {
  groupSize = group.size;
  drawActions();
  const strip = (title, cards) => cards.length ? [make("h2", {}, title), make("div", {className: "cards"}, ...cards.map(card => cardOf(card, () => { visitor = card; drawList(); })))] : [];
  byId("details").replaceChildren(
    make("p", {}, chances.filter(([, share]) => share >= 0.005).map(([name, share]) => `${name} ${Math.round(100 * share)}%`).join(" · ")),
    make("p", {className: "note", id: "path"}, path),
    make("p", {className: "note"}, [current().split, ...slices, group.size > 1 ? `group ${group.name}` : "in no group"].join(" · ")),
    ...strip("Others in its group", siblings),
    ...strip("Nearest neighbours", neighbours),
  );
}

const ACTIONS = {
  accept: () => decide("label", draft),
  confirm: () => decide("confirm"),
  exclude: () => decide("exclude"),
  reset: () => decide("reset"),
  skip: () => move(1),
  whole: () => { isWholeGroup = !isWholeGroup && groupSize > 1; drawActions(); },
  all: () => select(view.cards),
  undo,
  only: () => { typedClass(); byId("typed").focus(); },
  earlier: () => show(queue, page - 1),
  later: () => show(queue, page + 1),
  train: () => write(() => call("train", {})),
  zoom: () => byId("zoom").close(),
};
const KEYS = {
  enter: ACTIONS.accept, c: ACTIONS.confirm, x: ACTIONS.exclude, r: ACTIONS.reset, g: ACTIONS.whole, a: ACTIONS.all, u: undo,
  arrowright: () => move(1), arrowleft: () => move(-1), n: () => byId("typed").focus(),
  " ": () => select([current()]), escape: () => { selection.clear(); drawList(); },
  z: () => document.querySelector(".frame")?.click(),
};
for (const [id, action] of Object.entries(ACTIONS)) byId(id).onclick = action;
for (const id of [...Object.keys(FILTERS), "surest"]) byId(id).onchange = event => { event.target.blur(); show(queue); };
byId("several").onchange = drawActions;
byId("naming").onsubmit = event => { event.preventDefault(); byId("typed").blur(); pick(typedClass()); };
// Or Enter would press the button that was clicked last.
document.addEventListener("click", event => event.detail && event.target.closest("button, [type=checkbox]")?.blur());
document.addEventListener("keydown", event => {
  const name = event.key.toLowerCase(), isModified = event.ctrlKey || event.metaKey || event.altKey;
  if (byId("zoom").open) return name === "z" && byId("zoom").close();
  if (event.target.matches("#typed, select")) return name === "escape" && event.target.blur();
  if (event.target.matches("button, a, input") && (name === "enter" || name === " ")) return;
  if (state.targets.length && !isModified && /^[-\d.,]$/.test(name)) return byId("typed").focus();
  const action = isModified ? name === "z" && undo : /^\d$/.test(name) ? () => pick(state.classes[(+name + 9) % 10]?.[0]) : KEYS[name];
  if (!action || !(current() || action === undo) || (event.repeat && !name.startsWith("arrow"))) return;
  event.preventDefault();
  action();
});
addEventListener("beforeunload", event => unsaved && event.preventDefault());

// Follows other tabs, edits by hand, the features and training.
async function poll() {
  try {
    const turn = asked, found = await call("state");
    if (!state) await show(ABOUT[queue] ? queue : found.queues.find(([name, size]) => size && name !== "reviewed")?.[0] || "all");
    else if (turn === asked && !unsaved) JSON.stringify(found.revision) === JSON.stringify(state.revision) ? drawState(found) : await load(true);
    if (poll.hasFailed) say("");
    poll.hasFailed = false;
  } catch (error) {
    poll.hasFailed = fail(error);
  }
  setTimeout(poll, POLL_MILLISECONDS);
}
poll();
