package supervisor

import (
	"context"
	"slices"
	"sync"
	"time"
)

// An Approver is the callback with which a program answers a Question. ctx ends when the question is no longer open.
type Approver func(ctx context.Context, host string, port int) bool

// sendQuestions sends the open questions to a program whenever they change, until ctx ends.
func (a *approvals) sendQuestions(ctx context.Context, c *conn, wake <-chan struct{}) {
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
		case <-time.After(questionSendInterval):
		}
	}
}

// handleAnswer applies a program's answer. A program cannot store rules, so such answers are ignored.
func (a *approvals) handleAnswer(req leaseRequest) {
	if !req.Answer.Saved() {
		// This fails if the answer comes too late, which needs no handling.
		_ = a.answer(req.ID, req.Answer, nil)
	}
}

// An approverRunner runs in the program. It calls the Approver once for each question, and sends back the answer.
type approverRunner struct {
	conn    *conn
	approve Approver
	open    map[uint64]context.CancelFunc
	calls   sync.WaitGroup
}

func newApproverRunner(c *conn, approve Approver) *approverRunner {
	return &approverRunner{conn: c, approve: approve, open: map[uint64]context.CancelFunc{}}
}

// update takes the current list of open questions. It cancels the calls for questions that are no longer listed, and
// starts a call for each new one.
func (a *approverRunner) update(questions []Question) {
	for id, cancel := range a.open {
		if !slices.ContainsFunc(questions, func(q Question) bool { return q.ID == id }) {
			cancel()
			delete(a.open, id)
		}
	}
	for _, question := range questions {
		if a.open[question.ID] != nil {
			continue
		}
		ctx, cancel := context.WithDeadline(context.Background(), question.Deadline)
		a.open[question.ID] = cancel
		a.calls.Go(func() {
			answer := NotNow
			if a.approve(ctx, question.Host, int(question.Port)) {
				answer = Once
			}
			// If the answer cannot be sent, the connection is refused.
			_ = send(a.conn, leaseRequest{Op: opAnswer, ID: question.ID, Answer: answer})
		})
	}
}

// close cancels the running calls and waits for them.
func (a *approverRunner) close() {
	a.update(nil)
	a.calls.Wait()
}
