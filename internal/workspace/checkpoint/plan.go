package checkpoint

import (
	"fmt"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// maxShown bounds the lines of each kind, so that a flood of one kind hides no other.
const maxShown = 25

// Plan returns escaped lines that describe what an undo of the changes would do.
func (c Changes) Plan() (lines []string) {
	by := map[string][]string{}
	removed := noPath
	for _, f := range c.Files {
		verb, what := "revert", f.Path
		if f.Old.Kind == Directory || f.Old.Kind == Absent && f.New.Kind == Directory {
			what += "/"
		}
		switch {
		case f.Stays != "":
			verb, what = "leave", what+" ("+f.Stays+")"
		case isUnder(removed, f.Path):
			continue
		case f.New.Kind == Unread:
			verb, what = "leave", what+" ("+f.New.Why+")"
			if f.New.Why == "permission denied" {
				verb = "unlock"
			}
		case f.Old.Kind == Absent:
			verb, removed = "remove", f.Path
		case f.New.Kind == Absent:
			verb = "restore"
		}
		by[verb] = append(by[verb], what)
	}
	for _, b := range c.Bulk {
		by["revert"] = append(by["revert"], b.Path+"/ ("+b.String()+")")
	}
	for _, r := range c.Refs {
		what := r.Name
		if r.Repo != ".git" {
			what += " in " + r.Repo
		}
		by["reset"] = append(by["reset"], fmt.Sprintf("%s: %s -> %s", what, shortRef(r.New), shortRef(r.Old)))
	}
	if n := len(c.GitState); n > 0 {
		by["git"] = append(by["git"], fmt.Sprintf("put back the index, the reflogs or other state (%d)", n))
	}
	if c.Objects > 0 {
		by["git"] = append(by["git"], fmt.Sprintf("put back missing objects (%d)", c.Objects))
	}
	for _, verb := range [...]string{"restore", "revert", "remove", "unlock", "reset", "git", "leave"} {
		for i, what := range by[verb] {
			if i == maxShown {
				lines = append(lines, fmt.Sprintf("%-8s and %d more", verb, len(by[verb])-i))
				break
			}
			lines = append(lines, fmt.Sprintf("%-8s %s", verb, msg.Escape(what)))
		}
	}
	return lines
}

func shortRef(value string) string {
	if value == "" {
		return "none"
	}
	if git.IsHash(value) {
		return value[:10]
	}
	return strings.TrimPrefix(value, "ref: ")
}

// Notices returns escaped lines that say what the undo did not do.
func (o Outcome) Notices() (lines []string) {
	add := func(format string, list []Omission) {
		for _, item := range list[:min(len(list), maxShown)] {
			lines = append(lines, msg.Escape(fmt.Sprintf(format, item.Path, item.Why)))
		}
		if len(list) > maxShown {
			lines = append(lines, fmt.Sprintf("and %d more", len(list)-maxShown))
		}
	}
	add("left %s alone: %s", o.Left)
	add("could not take back %s: %s", o.Failed)
	return lines
}
