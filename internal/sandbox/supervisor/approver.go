package supervisor

import (
	"context"
	"slices"
	"sync"
	"time"
)

// An Approver is a program's answer to a Question. ctx ends when the question does.
type Approver func(ctx context.Context, host string, port int) bool

// tell sends a program the questions whenever they change, until ctx ends.
func (a *approvals) tell(ctx context.Context, c *conn, wake <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		}
		if send(c, message{Asking: true, Questions: a.questions()}) != nil {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(questionPause):
		}
	}
}

// obey takes a program's answer, which is never saved.
func (a *approvals) obey(o order) {
	if !o.Answer.Saved() {
		_ = a.answer(o.ID, o.Answer, nil) // it may be too late
	}
}

// asking is the program's side. It calls the Approver once for each question.
type asking struct {
	conn    *conn
	approve Approver
	open    map[uint64]context.CancelFunc
	calls   sync.WaitGroup
}

func newAsking(c *conn, approve Approver) *asking {
	return &asking{conn: c, approve: approve, open: map[uint64]context.CancelFunc{}}
}

// show takes all the questions that are open.
func (a *asking) show(questions []Question) {
	for id, cancel := range a.open {
		if !slices.ContainsFunc(questions, func(q Question) bool { return q.ID == id }) {
			cancel()
			delete(a.open, id)
		}
	}
	for _, q := range questions {
		if a.open[q.ID] != nil {
			continue
		}
		ctx, cancel := context.WithDeadline(context.Background(), q.Deadline)
		a.open[q.ID] = cancel
		a.calls.Go(func() {
			answer := NotNow
			if a.approve(ctx, q.Host, int(q.Port)) {
				answer = Once
			}
			_ = send(a.conn, order{Op: opAnswer, ID: q.ID, Answer: answer}) // with no answer, it is refused
		})
	}
}

func (a *asking) close() {
	a.show(nil)
	a.calls.Wait()
}
