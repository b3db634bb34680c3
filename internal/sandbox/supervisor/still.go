package supervisor

import (
	"errors"
	"fmt"
	"os"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Still fails if anything runs in a sandbox of a workspace, or of one that overlaps it, and otherwise keeps `run` out until
// release is called.
func Still(st store.Store, root string, notify func(string)) (release func(), err error) {
	var claims []*os.File
	letGo := func() {
		for _, claim := range claims {
			claim.Close()
		}
	}
	defer func() {
		if err != nil {
			letGo()
		}
	}()
	boxes, _ := st.Sandboxes() // one that cannot be opened cannot be started either
	for _, box := range boxes {
		theirs := string(box.Record.Workspace)
		if !host.Within(root, theirs) && !host.Within(theirs, root) {
			continue
		}
		if err := (Client{Store: st, Box: box, Notify: notify}).stopIfEmpty(); err != nil {
			return nil, err
		}
		claim, err := box.Claim()
		if errors.Is(err, store.ErrInUse) {
			return nil, msg.WithHint(fmt.Errorf("the sandbox %s %w", box.ID, store.ErrInUse), "let that end first")
		} else if err != nil {
			return nil, err
		}
		claims = append(claims, claim)
	}
	return letGo, nil
}

// stopIfEmpty stops a sandbox that is up with no process in it, and fails if it has any.
func (c Client) stopIfEmpty() error {
	if !held(c.Box) {
		return nil
	}
	// With no memory at all, the guest has not answered.
	if s := c.Status(true); s.State != Running || s.Reason != "" || len(s.Sessions) > 0 || s.Processes > 0 || s.Memory == 0 {
		return msg.WithHint(fmt.Errorf("the sandbox %s is running in this workspace", c.Box.ID), "stop it first: paddock down "+c.Box.ID.String())
	}
	c.Notify(c.Box.ID.String() + " had nothing running, and is stopped until its next use")
	return c.Restart()
}

// WhileStopped calls change while nothing runs in the sandbox. One that is up with no session is stopped for it,
// and starts as it was at its next use.
func (c Client) WhileStopped(change func() error) error {
	claim, err := c.Box.Claim()
	if err != nil {
		return err
	}
	defer claim.Close()
	if len(c.Status(true).Sessions) > 0 {
		return msg.WithHint(fmt.Errorf("the sandbox %s is in use, and must start anew for this", c.Box.ID),
			"end what runs there, or stop it with paddock down "+c.Box.ID.String())
	}
	lock, _, err := c.halt()
	if err != nil {
		return err
	}
	defer lock.Close()
	return change()
}
