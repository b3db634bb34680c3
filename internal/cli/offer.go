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

// The user is asked only about changes that can be shown in full. Longer patches and larger numbers of files are left
// to paddock diff.
const (
	maxOfferedLines = 60
	maxOfferedBytes = 200 * maxOfferedLines
	maxOffers       = 8
)

// offerQuarantine shows each change that went to quarantine since the given time, and asks whether to land it. It does
// nothing without a terminal. A failure is only reported, so that paddock still exits with the agent's status.
func (env environment) offerQuarantine(ctx context.Context, box store.Sandbox, since time.Time) {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
	items, _ := quarantine.In(box.Dir).List()
	items = slices.DeleteFunc(quarantine.Newest(items), func(item quarantine.Item) bool { return item.WasMoved() || item.Time.Before(since) })
	if len(items) == 0 || len(items) > maxOffers {
		return
	}
	for _, item := range items {
		if err := env.offerItem(ctx, box, item); err != nil {
			notify(msg.Escape(err.Error()) + "\n  " + msg.Hint(err))
			return
		}
	}
}

// offerItem shows the patch for one quarantined file, and restores the file if the user agrees.
func (env environment) offerItem(ctx context.Context, box store.Sandbox, item quarantine.Item) error {
	o, err := sandbox.IdleGateOptions(env.host, env.store, box, string(box.Record.Workspace), "")
	if err != nil {
		return err
	}
	changes, err := diff.Waiting(o.Root, gate.Held{Files: []gate.Difference{gate.DifferenceOf(o, item)}}, nil)
	if err != nil || len(changes.Files) == 0 {
		return err
	}
	var patch bytes.Buffer
	if err := (&diff.Report{Changes: changes}).Patch(&patch, env.terminalStyle()); err != nil {
		return err
	}
	tooLong := bytes.Count(patch.Bytes(), []byte("\n")) > maxOfferedLines || patch.Len() > maxOfferedBytes
	if tooLong || changes.Files[0].Omitted != "" {
		return nil
	}
	fmt.Fprintf(os.Stderr, "\n%s", patch.Bytes())
	yes, err := console.Confirm("Land " + msg.Quote(item.Name()) + " on your machine?")
	if err != nil || !yes {
		return nil // The file stays in quarantine, which the user has been told about already.
	}
	if _, err := env.restore(ctx, box, []quarantine.Item{item}); err != nil {
		return err
	}
	notify("restored " + msg.Escape(item.Path))
	return nil
}
