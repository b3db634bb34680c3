package console

import (
	"context"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/terminal/menu"
	"github.com/paddock-sandbox/paddock/internal/terminal/replay"
)

const (
	// The pause after a notice doubles each time, up to maxNoticePause, until nothing new has been refused for
	// quietTime. So a sandbox cannot keep notices on the screen.
	maxNoticePause, quietTime = 5 * time.Minute, time.Minute
	// refusalPollPause is the pause after refusals that are worth no notice.
	refusalPollPause = 500 * time.Millisecond
)

// A noticePacer picks the refusals that get a notice: each destination once, and only if no rule covers it.
type noticePacer struct {
	announced []string
	// pause is the pause after the last notice, and resumed is when that ended.
	pause   time.Duration
	resumed time.Time
}

// next returns the refusal to announce, if there is one, and how long to wait after its notice has gone.
func (p *noticePacer) next(refusals []menu.Refusal, since, now time.Time) (_ menu.Refusal, pause time.Duration, found bool) {
	i := slices.IndexFunc(refusals, func(r menu.Refusal) bool {
		return r.Allowable && r.Last.After(since) && !slices.Contains(p.announced, r.Target)
	})
	if i < 0 {
		return menu.Refusal{}, 0, false
	}
	if now.Sub(p.resumed) > quietTime {
		p.pause = 0
	}
	p.announced = append(p.announced, refusals[i].Target)
	p.pause = min(max(2*p.pause, time.Second), maxNoticePause)
	p.resumed = now.Add(noticeTime + p.pause)
	return refusals[i], p.pause, true
}

// announceRefusals shows notices of the refusals after since, until ctx ends.
func (d *display) announceRefusals(ctx context.Context, controls *Controls, since time.Time) {
	var pacer noticePacer
	for ctx.Err() == nil {
		refusals, err := controls.Refusals(ctx, since)
		if err != nil || len(refusals) == 0 {
			return
		}
		refusal, pause, found := pacer.next(refusals, since, time.Now())
		since = refusals[0].Last
		if found {
			d.announce(refusal)
			sleep(ctx, noticeTime)
			d.terminal.setNotice(nil)
		}
		sleep(ctx, max(pause, refusalPollPause))
	}
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}

// setNotice replaces the notice with one that shows one of texts, or removes it if there are none.
func (t *terminal) setNotice(texts []string) {
	t.mu.Lock()
	unchanged := t.notice == nil && texts == nil
	t.mu.Unlock()
	if unchanged {
		return
	}
	t.draw(func(s *replay.Screen) (out []byte) {
		if t.notice != nil {
			out = t.notice.Erase()
			t.notice = nil
		}
		if texts != nil {
			t.notice = s.NewNotice(texts...)
			out = append(out, t.notice.Draw()...)
		}
		return out
	})
}

// draw writes paddock's own output, which render makes from the command's screen while mu is held. If the terminal is not
// the command's just now, draw does nothing and returns false.
func (t *terminal) draw(render func(*replay.Screen) []byte) bool {
	t.outputMu.Lock()
	defer t.outputMu.Unlock()
	t.mu.Lock()
	if t.closed || t.released || t.saved == nil {
		t.mu.Unlock()
		return false
	}
	out := render(t.recorded)
	t.mu.Unlock()
	_, _ = rawWriter{t.screen}.Write(out)
	return true
}

// recordSize notes the window's new size, and ends the notice. It waits for the screen only if there is one to erase.
func (t *terminal) recordSize() {
	t.mu.Lock()
	hasNotice := t.notice != nil
	if !hasNotice {
		t.recorded.Resize(t.size())
	}
	t.mu.Unlock()
	if !hasNotice {
		return
	}
	t.draw(func(s *replay.Screen) (out []byte) {
		resized := s.Resize(t.size())
		if resized && t.notice != nil {
			out = t.notice.EraseAfterResize()
			t.notice = nil
		}
		return out
	})
}

// cells returns the window's size, or the traditional one if the terminal does not know it.
func (t *terminal) cells() (rows, columns int) {
	size := t.size()
	if size.Rows == 0 || size.Cols == 0 {
		return 24, 80
	}
	return int(size.Rows), int(size.Cols)
}
