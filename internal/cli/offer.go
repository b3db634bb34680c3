package cli

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/term"

	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
	"github.com/paddock-sandbox/paddock/internal/workspace/diff"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

// An offer shows all that it asks about, so a longer patch is left to paddock diff, and so are further files.
const (
	maxOfferedLines = 60
	maxOffers       = 8
)

// offerQuarantine shows the user what an agent's run has put in quarantine since a time, and asks whether to land it.
// It does nothing without a terminal. What goes wrong is only a notice: the agent's own status is the one that counts.
func (p place) offerQuarantine(ctx context.Context, box store.Sandbox, since time.Time) {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
	items, _ := quarantine.In(box.Dir).List()
	items = slices.DeleteFunc(quarantine.Newest(items), func(item quarantine.Item) bool { return item.WasMoved() || item.Time.Before(since) })
	if len(items) == 0 || len(items) > maxOffers {
		return
	}
	for _, item := range items {
		if err := p.offer(ctx, box, item); err != nil {
			notify(msg.Escape(err.Error()) + "\n  " + msg.Hint(err))
			return
		}
	}
}

func (p place) offer(ctx context.Context, box store.Sandbox, item quarantine.Item) error {
	o, err := sandbox.IdleGate(p.host, p.store, box, string(box.Record.Workspace), "")
	if err != nil {
		return err
	}
	changes, err := diff.Waiting(o.Root, gate.Held{Files: []gate.Difference{gate.DifferenceOf(o, item)}}, nil)
	if err != nil || len(changes.Files) == 0 {
		return err
	}
	var patch bytes.Buffer
	if err := (&diff.Report{Changes: changes}).Patch(&patch, p.terminalStyle(true)); err != nil {
		return err
	}
	if changes.Files[0].Omitted != "" || bytes.Count(patch.Bytes(), []byte("\n")) > maxOfferedLines || patch.Len() > 200*maxOfferedLines {
		return nil
	}
	fmt.Fprintf(os.Stderr, "\n%s", patch.Bytes())
	yes, err := console.Confirm("Land " + msg.Quote(item.Name()) + " on your machine?")
	if err != nil || !yes {
		return nil // it stays in quarantine, as the user has been told
	}
	if _, err := p.restore(ctx, box, []quarantine.Item{item}); err != nil {
		return err
	}
	notify("restored " + msg.Escape(item.Path))
	return nil
}
