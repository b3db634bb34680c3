package docker

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

// A role, as the argument after guest.Name, makes paddock the program of a container.
const (
	stageRole  = "container"
	volumeRole = "container-volume"
	fetchRole  = "container-fetch"
)

// Main takes over the process if it was started as a container's program or as its janitor, and otherwise returns at once.
func Main() {
	args := os.Args
	hasRole := func(role string, count int) bool {
		return len(args) == 3+count && slices.Equal(args[1:3], []string{guest.Name, role})
	}
	var err error
	switch {
	case len(args) == 3 && args[0] == janitorName:
		err = tidy(args[1], args[2])
	case hasRole(stageRole, 3):
		err = inhabit(func(r *report) error { return surveyStage(r, args[3], args[4]) }, args[5] == "true")
	case hasRole(volumeRole, 4):
		err = inhabit(func(r *report) error { return prepareVolume(r, args[3], args[4], args[5]) }, args[6] == "true")
	case hasRole(fetchRole, 1) && os.Getpid() == 1:
		err = serveFetch(args[3])
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serveFetch(dir string) error {
	server, err := replica.NewServer(dir)
	if err != nil {
		return err
	}
	return server.Serve(struct {
		io.Reader
		io.Writer
	}{os.Stdin, os.Stdout})
}

// surveyStage adds to a report what the engine has mounted.
func surveyStage(r *report, stageDir, proof string) error {
	entries, err := os.ReadDir(stageDir)
	if err != nil {
		return err
	}
	r.Files = map[string]file{}
	for _, entry := range entries {
		if r.Files[entry.Name()], err = look(filepath.Join(stageDir, entry.Name())); err != nil {
			return err
		}
	}
	if found, err := look(proof); err == nil {
		r.Proof = &found
	}
	return nil
}

// prepareVolume removes the guests of other builds, and gives the copies to the user, who under a rootless engine is root.
func prepareVolume(r *report, guestDir, uidText, gidText string) error {
	top := filepath.Dir(guestDir)
	guests, err := filepath.Glob(filepath.Join(top, guestPrefix+"*"))
	for _, dir := range guests {
		if dir != guestDir {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	uid, uidErr := strconv.Atoi(uidText)
	gid, gidErr := strconv.Atoi(gidText)
	copies := filepath.Join(top, copiesDir)
	err = errors.Join(err, uidErr, gidErr, os.MkdirAll(copies, 0o755))
	if err != nil || r.Rootless {
		return err
	}
	return os.Chown(copies, uid, gid)
}
