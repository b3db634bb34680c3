package watch

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/store"
)

const (
	// readingTime is how long a question must be on the screen, with no key pressed, before a key can answer it. The
	// sandbox controls when questions come and go, so it could otherwise time one to catch a key that was meant for
	// another.
	readingTime = time.Second
	// noticeDuration is how long a notice replaces the footer.
	noticeDuration = 6 * time.Second
)

// A board holds the state of everything on the screen.
type board struct {
	// home is the user's home directory, which is shown as ~.
	home string
	rows []*row
	// selected is the only sandbox whose traffic is shown, or nil to show all.
	selected    *row
	onlyRefused bool

	// questions are in order of arrival. Only the first is shown.
	questions []question
	// shown is the ID of the question that is fully visible on the screen, or 0.
	shown uint64
	// quietSince is when that question appeared or the last key was pressed, whichever is later.
	quietSince time.Time

	notice   line
	noticeAt time.Time
}

// A row holds what is known about one sandbox.
type row struct {
	id store.ID
	// status has no State until the sandbox has answered.
	status   supervisor.Status
	entries  []entry // oldest first
	activity activity
}

func (r *row) active() bool { return r.status.State != supervisor.Stopped }

// A question asks the user about one connection that a sandbox is waiting to make.
type question struct {
	supervisor.Question
	sandbox store.ID
}

// A choice is one possible answer to a question. The label is shown next to its key, and the outcome once it was
// given.
type choice struct {
	key, label, outcome string
	answer              supervisor.Answer
}

func choices() []choice {
	return []choice{
		{"o", "once", "allowed once", supervisor.Once},
		{"s", "until it stops", "allowed until it stops", supervisor.UntilStop},
		{"a", "always", "allowed, and saved", supervisor.Always},
		{"n", "not now", "refused", supervisor.NotNow},
		{"x", "never", "denied, and saved", supervisor.Never},
	}
}

// remove forgets a sandbox that no longer exists.
func (b *board) remove(id store.ID) {
	b.rows = slices.DeleteFunc(b.rows, func(r *row) bool { return r.id == id })
	b.setQuestions(id, nil)
	if b.selected != nil && b.selected.id == id {
		b.selected = nil
	}
}

// sorted sorts the rows by name, with the stopped sandboxes last, and returns them.
func (b *board) sorted() []*row {
	rank := func(r *row) int {
		if r.active() {
			return 0
		}
		return 1
	}
	slices.SortFunc(b.rows, func(x, y *row) int {
		return cmp.Or(rank(x)-rank(y), strings.Compare(x.id.String(), y.id.String()))
	})
	return b.rows
}

// setQuestions replaces a sandbox's open questions. Known questions keep their place in the queue, and new ones go
// last.
func (b *board) setQuestions(sandbox store.ID, open []supervisor.Question) {
	b.questions = slices.DeleteFunc(b.questions, func(q question) bool {
		return q.sandbox == sandbox && !slices.ContainsFunc(open, func(o supervisor.Question) bool { return o.ID == q.ID })
	})
	for _, o := range open {
		if i := slices.IndexFunc(b.questions, func(q question) bool { return q.ID == o.ID }); i >= 0 {
			b.questions[i].Waiting = o.Waiting
		} else {
			b.questions = append(b.questions, question{o, sandbox})
		}
	}
}

// markShown records which question is on the screen. A different question restarts the reading time.
func (b *board) markShown(id uint64, now time.Time) {
	if id != b.shown {
		b.shown = id
		b.quietSince = now
	}
}

// canAnswer reports whether the first question has been visible for long enough that a key may answer it.
func (b *board) canAnswer(now time.Time) bool {
	return len(b.questions) > 0 && b.questions[0].ID == b.shown && now.Sub(b.quietSince) >= readingTime
}

// handleKey handles a key press. If the key answers a question, it returns the question and the answer.
func (b *board) handleKey(press keyPress) (q question, answer supervisor.Answer, quit bool) {
	canAnswer := b.canAnswer(press.at)
	// Every key restarts the reading time, so neither a held key nor text meant for another window can answer.
	b.quietSince = press.at
	switch press.keys {
	case "j", "\x1b[B", "\x1bOB": // the down arrow
		b.moveSelection(1)
	case "k", "\x1b[A", "\x1bOA": // the up arrow
		b.moveSelection(-1)
	case "\x1b": // Escape
		b.selected = nil
		b.onlyRefused = false
	case "r":
		b.onlyRefused = !b.onlyRefused
	case "\t":
		if len(b.questions) > 1 {
			b.questions = append(b.questions[1:], b.questions[0])
		}
	}
	for _, c := range choices() {
		if press.keys != c.key {
			continue
		}
		if canAnswer {
			return b.questions[0], c.answer, false
		}
		if b.shown != 0 {
			b.showNotice(yellow.of("Too soon: wait a second, until the keys appear in [brackets]."), press.at)
		}
	}
	const ctrlC = "\x03"
	return question{}, "", press.keys == "q" || strings.Contains(press.keys, ctrlC)
}

// moveSelection moves the selection down by the given number of rows. Moving above the first row selects all
// sandboxes.
func (b *board) moveSelection(by int) {
	rows := b.sorted()
	i := min(slices.Index(rows, b.selected)+by, len(rows)-1)
	b.selected = nil
	if i >= 0 {
		b.selected = rows[i]
	}
}

// showNotice replaces the footer with a notice for noticeDuration.
func (b *board) showNotice(notice line, now time.Time) {
	b.notice = notice
	b.noticeAt = now
}

// showOutcome tells the user what their answer did, or why it failed.
func (b *board) showOutcome(q question, answer supervisor.Answer, err error, now time.Time) {
	if err != nil {
		b.showNotice(red.of(err.Error()), now)
		return
	}
	all := choices()
	c := all[slices.IndexFunc(all, func(c choice) bool { return c.answer == answer })]
	b.showNotice(join(c.style().of(c.outcome+": "), plain.of(q.Target()), faint.of(" for "+q.sandbox.String())), now)
}

func (c choice) style() style {
	if c.answer.Allows() {
		return green
	}
	return red
}
