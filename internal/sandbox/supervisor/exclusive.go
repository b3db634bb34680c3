package supervisor

import (
	"errors"
	"fmt"
	"os"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// LockWorkspace gives the caller exclusive use of the workspace at root. It fails if anything runs in a sandbox whose workspace
// overlaps root. Otherwise it keeps `paddock run` out of those sandboxes until release is called.
func LockWorkspace(st store.Store, root string, notify func(string)) (release func(), err error) {
	var claims []*os.File
	releaseAll := func() {
		for _, claim := range claims {
			claim.Close()
		}
	}
	defer func() {
		if err != nil {
			releaseAll()
		}
	}()
	// The errors are ignored, because a sandbox that cannot be opened cannot be started either.
	boxes, _ := st.Sandboxes()
	for _, box := range boxes {
		theirs := string(box.Record.Workspace)
		if !host.Within(root, theirs) && !host.Within(theirs, root) {
			continue
		}
		if err := (Client{Store: st, Box: box, Notify: notify}).stopIfEmpty(); err != nil {
			return nil, err
		}
		claim, err := box.LockOutRuns()
		if errors.Is(err, store.ErrInUse) {
			return nil, msg.WithHint(fmt.Errorf("the sandbox %s %w", box.ID, store.ErrInUse), "let that end first")
		}
		if err != nil {
			return nil, err
		}
		claims = append(claims, claim)
	}
	return releaseAll, nil
}

// stopIfEmpty stops a running sandbox that has no process in it. It fails if the sandbox has any, or if that cannot be
// determined.
func (c Client) stopIfEmpty() error {
	if !isLocked(c.Box) {
		return nil
	}
	s := c.Status(Detailed)
	// A memory use of zero means that the guest has not answered.
	responsive := s.State == Running && s.Reason == "" && s.Memory != 0
	if !responsive || len(s.Sessions) > 0 || s.Processes > 0 {
		return msg.WithHint(fmt.Errorf("the sandbox %s is running in this workspace", c.Box.ID), "stop it first: paddock down "+c.Box.ID.String())
	}
	c.Notify(c.Box.ID.String() + " had nothing running, and is stopped until its next use")
	return c.Restart()
}

// WhileStopped calls change while the sandbox is stopped and cannot start. It fails if the sandbox has a session. A
// sandbox without sessions is stopped, and its next use starts it with the same settings.
func (c Client) WhileStopped(change func() error) error {
	claim, err := c.Box.LockOutRuns()
	if err != nil {
		return err
	}
	defer claim.Close()
	if len(c.Status(Detailed).Sessions) > 0 {
		return msg.WithHint(fmt.Errorf("the sandbox %s is in use, and must be restarted for this", c.Box.ID),
			"end what runs there, or stop it with paddock down "+c.Box.ID.String())
	}
	lock, _, err := c.stopAndLock()
	if err != nil {
		return err
	}
	defer lock.Close()
	return change()
}
