package supervisor

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/agent/history"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/network/ca"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
)

// A Destruction removes a sandbox, but never its workspace, unless that is a ticket's.
type Destruction struct {
	Host  host.Host
	Store store.Store
	// Dir is where the user is, and Name the sandbox, or empty for that directory's own.
	Dir, Name string
	// Purge removes the conversations and the quarantine too.
	Purge bool
	// Force removes the sandbox's copy, a ticket's folders and what is on another machine, even with work that would be lost.
	Force bool
	// Notify shows the user escaped lines.
	Notify func(string)
}

func (d Destruction) say(format string, args ...any) {
	d.Notify(msg.Escape(fmt.Sprintf(format, args...)))
}

// Do can be run again after any interruption.
func (d Destruction) Do() error {
	id, here, err := d.identify()
	if err != nil {
		return err
	}
	box, err := d.Store.Find(id)
	if errors.Is(err, store.ErrNewer) {
		return err
	}
	root := string(box.Record.Workspace)
	if root == "" && (d.Name == "" || here != "" && id.Name == store.NameFor(here)) {
		root = here
	}
	// Without a record there may still be a home.
	if _, absent := os.Lstat(box.Dir); errors.Is(absent, fs.ErrNotExist) {
		return d.finish(id, d.Store.Kept(cmp.Or(root, here), id))
	}
	// What belongs to no known workspace is given to none.
	kept := d.Store.Kept(cmp.Or(root, rand.Text()), id)
	if err := d.retire(box, root, kept, err != nil); err != nil {
		return err
	}
	if _, err := d.Store.EmptyTrash(id); err != nil {
		return unfinished(id, err)
	}
	d.say("%s is destroyed; its %s", id, map[bool]string{false: "workspace stays", true: "branches stay"}[box.Record.Ticket != nil])
	d.tellKept(kept, root != "" && box.Record.Ticket == nil)
	return nil
}

// identify returns the sandbox's name, even if its record is damaged, and the workspace that the user is in, if any.
func (d Destruction) identify() (store.ID, string, error) {
	if d.Name != "" {
		here, _ := workspace.Find(d.Host, d.Dir) // a named sandbox can be destroyed from anywhere
		id, err := store.ParseID(d.Name)
		return id, here.Root, err
	}
	who, err := config.Identify(d.Host, d.Store, d.Dir, "")
	if who.ID != (store.ID{}) {
		err = nil
	}
	return who.ID, who.Workspace.Root, err
}

func unfinished(id store.ID, cause error) error {
	return msg.WithHint(fmt.Errorf("destroying %s: %s", id, msg.Escape(cause.Error())), "mend that, and run the command again")
}

// finish deals with what an earlier destruction left.
func (d Destruction) finish(id store.ID, kept string) error {
	trashed, err := d.Store.EmptyTrash(id)
	purged := false
	if d.Purge && err == nil {
		purged, err = d.purge(kept)
	}
	switch others := d.Store.KeptAnywhere(id); {
	case err != nil:
		return unfinished(id, err)
	case purged:
		d.say("removed what was kept of %s", id)
	case trashed || exists(kept):
		d.say("%s is destroyed; its workspace stays", id)
		d.tellKept(kept, true)
	case len(others) > 0:
		return msg.WithHint(fmt.Errorf("there is no sandbox %s, and what was kept of one belongs to another workspace", id),
			"run paddock destroy --purge "+id.String()+" there, or remove "+msg.Quote(others[0]))
	default:
		return msg.WithHint(fmt.Errorf("there is no sandbox %s", id), "paddock list shows them all")
	}
	return nil
}

// purge removes what was kept, and the copies that other sandboxes have of it. It reports whether anything was kept.
func (d Destruction) purge(kept string) (bool, error) {
	if err := history.Recall(d.Store, kept); err != nil {
		return false, err
	}
	return d.Store.Discard(kept)
}

// retire stops the sandbox and takes it away. It holds both locks, so that nothing starts meanwhile.
func (d Destruction) retire(box store.Sandbox, root, kept string, damaged bool) error {
	claim, err := box.Claim()
	if err != nil {
		return err
	}
	defer claim.Close()
	// The first look spares a sandbox that is at work. Only the second, once it has stopped, is sure.
	if damaged {
		box.Record.Ticket = nil // its folders stay
	} else if !d.Force {
		if err := ticket.CheckSaved(context.Background(), d.Host, &box); err != nil {
			return err
		}
	}
	c := Client{Store: d.Store, Box: box, Notify: d.Notify}
	if damaged {
		// No record says which process to signal.
		_ = c.do(request{Op: opStop}, nil)
		for began := time.Now(); held(box) && time.Since(began) < turnPatience; {
			time.Sleep(pollInterval)
		}
	}
	lock, _, err := c.halt()
	if err != nil {
		return err
	}
	defer lock.Close()

	if _, err := c.Rescue(context.Background(), d.Host, d.Force); err != nil {
		return err
	}
	if err := d.checkLanded(box, root); err != nil {
		return err
	}
	if err := sandbox.RemoveVolumes(context.Background(), sandbox.Options{Host: d.Host, Store: d.Store, Box: box, Notify: d.Notify}, d.Force); err != nil {
		return err
	}
	if err := ticket.Remove(context.Background(), d.Host, &box, d.Force, d.Notify); err != nil {
		return err
	}
	items, err := quarantine.In(box.Dir).List()
	var patterns []string
	if err != nil || len(items) > 0 && !d.Purge {
		patterns = append(patterns, quarantine.DirName)
	}
	if !d.Purge {
		for _, pattern := range agent.Conversations() {
			patterns = append(patterns, store.HomeName+"/"+pattern)
		}
		patterns, err = append(patterns, history.LedgerName), history.GiveBack(box)
	} else {
		_, err = d.purge(kept)
	}
	if err != nil {
		return unfinished(box.ID, err)
	}
	err = d.Store.Retire(box, patterns, kept)
	// That makes a few directories, and a full disk may be the very reason to destroy a sandbox.
	if (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)) && ca.DropTrust(filepath.Join(box.Dir, ca.DirName)) == nil {
		err = d.Store.Retire(box, patterns, kept)
	}
	if err != nil {
		return unfinished(box.ID, err)
	}
	return nil
}

// checkLanded lands what a killed run has left, and refuses to drop work that only the sandbox has.
func (d Destruction) checkLanded(box store.Sandbox, root string) error {
	if root == "" {
		return nil
	}
	o, err := sandbox.IdleGate(d.Host, d.Store, box, root, "")
	if err != nil {
		return err
	}
	for _, line := range gate.Recover(context.Background(), o) {
		d.Notify(line)
	}
	if !d.Force {
		if err := d.checkNothingLeft(o); err != nil {
			return err
		}
	}
	// With the copy gone, nobody would take away the marks that keep the user's git from seeing a quarantined change as a revert.
	lines, err := gate.Drop(context.Background(), o, nil, time.Time{})
	for _, line := range lines {
		d.Notify(line)
	}
	if d.Force {
		return nil
	}
	return err
}

func (d Destruction) checkNothingLeft(o gate.Options) error {
	box := o.Box
	force := "or give that up with paddock destroy --force " + box.ID.String()
	if dirs := gate.Unlanded(o); len(dirs) > 0 {
		return msg.WithHint(fmt.Errorf("%s has changes that have not landed, in %s", box.ID, msg.Quote(dirs[0])),
			fmt.Sprintf("land them with paddock sync %s or copy them from there, %s", box.ID, force))
	}
	if work := sandbox.WorkBeside(d.Host, box); len(work) > 0 {
		return msg.WithHint(fmt.Errorf("only %s has %s, which it made beside the workspace", box.ID, msg.Quote(work[0].Inside)),
			fmt.Sprintf("move %s to a place of your own, %s", msg.Quote(work[0].Kept), force))
	}
	return nil
}

func (d Destruction) tellKept(kept string, returns bool) {
	told := false
	for _, part := range [][2]string{{store.HomeName, "the agents' conversations and memory"}, {quarantine.DirName, "what was in quarantine"}} {
		if dir := filepath.Join(kept, part[0]); exists(dir) {
			d.say("kept %s in %s", part[1], dir)
			told = true
		}
	}
	if returns && told {
		d.say("the next sandbox of that name in that workspace has them back; paddock destroy --purge there removes them")
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
