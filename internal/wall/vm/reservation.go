package vm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A reservation is the memory that one running machine may use. It is stored in a file, and is valid while that file
// is locked.
type reservation struct {
	Sandbox    string `json:"sandbox"`
	Memory     int64  `json:"memory"`
	Supervised bool   `json:"lasting"`
}

// checkFits returns an error if the wanted reservation does not fit in the host's memory next to the others.
func checkFits(wanted reservation, others []reservation, total int64) error {
	room := total - total/hostShare
	var taken int64
	for _, other := range others {
		taken += other.Memory
	}
	switch {
	case wanted.Memory > room:
		return msg.WithHint(fmt.Errorf("a machine of %s does not fit in this host's %s", formatSize(wanted.Memory), formatSize(total)),
			"give it at most "+formatSize(room&^(128*mebibyte-1))+" with --memory")
	case wanted.Memory+taken <= room:
		return nil
	}
	largest := slices.MaxFunc(others, func(a, b reservation) int { return cmp.Compare(a.Memory, b.Memory) })
	next := "let the run in " + largest.Sandbox + " end"
	if largest.Supervised {
		next = "stop one with paddock snapshot " + largest.Sandbox + " or paddock down " + largest.Sandbox
	}
	return msg.WithHint(fmt.Errorf("a machine of %s would overcommit this host's %s: those that run may use %s", formatSize(wanted.Memory), formatSize(total), formatSize(taken)),
		fmt.Sprintf("%s, which frees %s; or ask for less with --memory", next, formatSize(largest.Memory)))
}

// addReservation checks that wanted fits next to those in dir, and records it. The reservation is valid until
// the returned file is closed.
func addReservation(dir string, wanted reservation, total int64) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lockedDir, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer lockedDir.Close()
	// Locking the directory stops two machines from both taking the last of the memory.
	if err := safefs.LockFile(lockedDir, safefs.Exclusive); err != nil {
		return nil, err
	}
	names, err := lockedDir.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	var others []reservation
	for _, name := range names {
		if other, held := readReservation(filepath.Join(dir, name)); held {
			others = append(others, other)
		}
	}
	if err := checkFits(wanted, others, total); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(safefs.LockFile(file, safefs.Exclusive), json.NewEncoder(file).Encode(wanted)); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// readReservation returns the reservation at path, if a process still holds it. It removes a reservation that no
// process holds.
func readReservation(path string) (found reservation, held bool) {
	file, _, err := safefs.OpenRegular(os.OpenFile, path, 4096)
	if err != nil {
		return found, false
	}
	defer file.Close()
	if safefs.LockFile(file, safefs.Shared|safefs.NoWait) == nil {
		os.Remove(path)
		return found, false
	}
	err = json.NewDecoder(file).Decode(&found)
	return found, err == nil
}
