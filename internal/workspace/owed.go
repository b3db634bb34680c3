package workspace

import (
	"os"
	"path/filepath"

	"github.com/paddock-sandbox/paddock/internal/host"
)

// Unswept reports whether a run that could write its workspace has not been swept up after.
func Unswept(stateDir string) bool {
	_, unswept, err := loadBaseline(stateDir)
	return unswept || err != nil
}

// SweepUp does the sweep that a crashed run still owes, and starts no other. Nothing may be running.
// It returns lines for the user, already escaped.
func (w Workspace) SweepUp(h host.Host, stateDir string) (reports []string, err error) {
	g := &Guard{Workspace: w, host: h, stateDir: stateDir}
	if g.running, err = os.OpenFile(filepath.Join(stateDir, runningFile), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	defer g.running.Close()
	err = inTurn(stateDir, func() error {
		before, unswept, err := loadBaseline(stateDir)
		if unswept {
			reports, err = g.sweepCrashed(before)
		}
		return err
	})
	return reports, err
}
