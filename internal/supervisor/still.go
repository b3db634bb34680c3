package supervisor

import (
	"errors"
	"fmt"
	"os"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/store"
)

// Still fails if any sandbox is running in a workspace, or in one that overlaps it, and otherwise keeps `run` out until
// release is called. It does the sweeps that crashed runs owe, so that none takes what the caller then writes for a plant.
func Still(h host.Host, st store.Store, root string, notify func(string)) (release func(), err error) {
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
		if held(box) {
			return nil, hint.With(fmt.Errorf("the sandbox %s is running in this workspace", box.ID), "stop it first: paddock down "+box.ID.String())
		}
		claim, err := box.Claim()
		if errors.Is(err, store.ErrInUse) {
			return nil, hint.With(fmt.Errorf("the sandbox %s %w", box.ID, store.ErrInUse), "let that end first")
		} else if err != nil {
			return nil, err
		}
		claims = append(claims, claim)
		if err := (Destruction{Host: h, Store: st, Notify: notify}).sweep(box, theirs); err != nil {
			return nil, err
		}
	}
	return letGo, nil
}
