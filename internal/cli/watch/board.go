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
	// readingTime is how long a question must have been on the screen, with no key pressed, before a key answers it.
	// The sandbox chooses when a question comes and goes, and could time that to a key that was meant for another.
	readingTime = time.Second
	noticeTime  = 6 * time.Second
)

// A board is all that is shown.
type board struct {
	home string
	rows []*row
	// chosen is the one sandbox whose traffic is shown, or nil for all.
	chosen      *row
	onlyRefused bool

	// questions are in the order of their arrival. The first is the one that is asked.
	questions []question
	// shown is the ID of the question that is on the screen in full, or 0.
	shown uint64
	// calm is when that question appeared, or the last key was pressed.
	calm time.Time

	notice   line
	noticeAt time.Time
}

// A row is one sandbox.
type row struct {
	id store.ID
	// status has no State until the sandbox has answered.
	status  supervisor.Status
	entries []entry // oldest first
	pulse   pulse
}

func (r *row) active() bool { return r.status.State != supervisor.Stopped }

type question struct {
	supervisor.Question
	sandbox store.ID
}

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

func (b *board) remove(id store.ID) {
	b.rows = slices.DeleteFunc(b.rows, func(r *row) bool { return r.id == id })
	if b.setQuestions(id, nil); b.chosen != nil && b.chosen.id == id {
		b.chosen = nil
	}
}

// sorted returns the rows, those that are up first.
func (b *board) sorted() []*row {
	rank := map[bool]int{false: 1}
	slices.SortFunc(b.rows, func(x, y *row) int {
		return cmp.Or(rank[x.active()]-rank[y.active()], strings.Compare(x.id.String(), y.id.String()))
	})
	return b.rows
}

// setQuestions takes a sandbox's open questions. Those that are known keep their places, and new ones go last.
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

// showing notes which question has reached the screen.
func (b *board) showing(id uint64, now time.Time) {
	if id != b.shown {
		b.shown, b.calm = id, now
	}
}

// armed reports whether a key would answer the first question.
func (b *board) armed(now time.Time) bool {
	return len(b.questions) > 0 && b.questions[0].ID == b.shown && now.Sub(b.calm) >= readingTime
}

// press takes a key, and returns the answer that it gives, if any.
func (b *board) press(p press) (q question, answer supervisor.Answer, quit bool) {
	armed := b.armed(p.at)
	// So neither a key that is held down nor text that was meant for another window answers anything.
	b.calm = p.at
	switch p.keys {
	case "j", "\x1b[B", "\x1bOB":
		b.move(1)
	case "k", "\x1b[A", "\x1bOA":
		b.move(-1)
	case "\x1b":
		b.chosen, b.onlyRefused = nil, false
	case "r":
		b.onlyRefused = !b.onlyRefused
	case "\t":
		if len(b.questions) > 1 {
			b.questions = append(b.questions[1:], b.questions[0])
		}
	}
	for _, c := range choices() {
		if armed && p.keys == c.key {
			return b.questions[0], c.answer, false
		} else if p.keys == c.key && b.shown != 0 {
			b.say(yellow.of("Too soon: a key answers when it has its brackets, after a quiet second."), p.at)
		}
	}
	return question{}, "", p.keys == "q" || strings.Contains(p.keys, "\x03")
}

// move chooses the next sandbox. Above the first is the choice of all.
func (b *board) move(by int) {
	rows := b.sorted()
	i := min(slices.Index(rows, b.chosen)+by, len(rows)-1)
	if b.chosen = nil; i >= 0 {
		b.chosen = rows[i]
	}
}

func (b *board) say(notice line, now time.Time) { b.notice, b.noticeAt = notice, now }

func (b *board) answered(q question, answer supervisor.Answer, err error, now time.Time) {
	if err != nil {
		b.say(red.of(err.Error()), now)
		return
	}
	all := choices()
	c := all[slices.IndexFunc(all, func(c choice) bool { return c.answer == answer })]
	b.say(join(c.style().of(c.outcome+": "), plain.of(q.Target()), faint.of(" for "+q.sandbox.String())), now)
}

func (c choice) style() style {
	if c.answer.Allows() {
		return green
	}
	return red
}
