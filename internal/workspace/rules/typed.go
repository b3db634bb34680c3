package rules

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// A Flag is one of the ways in which a user names paths.
type Flag string

// The flags.
const (
	Protect Flag = "protect"
	Mask    Flag = "mask"
	Expose  Flag = "expose"
)

// Patterns turns what the user typed in dir into patterns for spec.Guards. root is the workspace's real path.
//
// The name of a file that exists means that file, even with a wildcard in it. For a guard it stays
// a pattern too, or a sandbox could lift the mask *.pem by making a file of that name.
func Patterns(root, dir, typed string, flag Flag) ([]string, error) {
	if typed == "" {
		return nil, msg.WithHint(errors.New("no path"), "name a path in the workspace, or a pattern such as '*.pem'")
	}
	in := userPattern{root, dir, typed, flag}
	if !exists(in.absolute(typed)) {
		text, err := in.asPattern()
		if err != nil {
			return nil, err
		}
		return []string{text}, nil
	}
	literal, err := in.fromRoot(true)
	if err != nil {
		return nil, err
	}
	if text, err := in.asPattern(); flag != Expose && err == nil && text != literal {
		return []string{literal, text}, nil
	}
	return []string{literal}, nil
}

// A userPattern is a path or pattern as the user typed it, with the context that is needed to interpret it.
type userPattern struct {
	root, dir, typed string
	flag             Flag
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (in userPattern) absolute(name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(in.dir, name)
}

func (in userPattern) asPattern() (string, error) {
	for name := range strings.SplitSeq(in.typed, "/") {
		if _, err := path.Match(name, ""); err != nil || name != anyDepth && strings.Contains(name, anyDepth) {
			return "", msg.WithHint(errors.New("not a pattern"),
				"use *, ? and [a-z] in a name, and /**/ for any directories; a pattern with no slash, such as '*.pem', applies in each directory")
		}
	}
	if comma := lastListComma(in.typed); comma >= 0 {
		name, _, _ := strings.Cut(in.typed[comma:], "/")
		if !exists(in.absolute(in.typed[:comma] + name)) {
			return "", msg.WithHint(errors.New("a list, where one path or pattern is expected"), "name each by itself: "+in.suggestFlags())
		}
	}
	if matchesAnywhere(in.typed) {
		return in.typed, nil
	}
	return in.fromRoot(false)
}

// lastListComma returns the index of the last comma that is neither escaped nor in a class, or -1.
func lastListComma(typed string) int {
	last, inClass := -1, false
	for i := 0; i < len(typed); i++ {
		switch c := typed[i]; {
		case c == '\\':
			i++
		case c == '[' || c == ']':
			inClass = c == '['
		case c == ',' && !inClass:
			last = i
		}
	}
	return last
}

// suggestFlags returns the separate flags that the user probably meant by "a,b" or "*.{a,b}".
func (in userPattern) suggestFlags() string {
	before, list, after := "", in.typed, ""
	if start, end := strings.IndexByte(list, '{'), strings.IndexByte(list, '}'); 0 <= start && start < end {
		before, list, after = list[:start], list[start+1:end], list[end+1:]
	}
	var flags []string
	for item := range strings.SplitSeq(list, ",") {
		if name := before + strings.TrimSpace(item) + after; name != "" {
			flags = append(flags, fmt.Sprintf("--%s '%s'", in.flag, name))
		}
	}
	return strings.Join(flags, " ")
}

// fromRoot returns the pattern as a path from the workspace's root. With isLiteral, its wildcards are escaped.
func (in userPattern) fromRoot(isLiteral bool) (string, error) {
	full := in.absolute(in.typed)
	// The workspace may have been named through a link.
	for dir := full; dir != "/" && !host.Within(in.root, full); dir = filepath.Dir(dir) {
		if target, err := filepath.EvalSymlinks(dir); err == nil && target == in.root {
			full = in.root + full[len(dir):]
		}
	}
	switch {
	case host.Within(full, in.root):
		return "", msg.WithHint(fmt.Errorf("%s holds the whole workspace, %s", full, in.root),
			"name a path in it; --level strict makes all of it read-only")
	case !host.Within(in.root, full):
		return "", msg.WithHint(fmt.Errorf("%s is outside the workspace, %s", full, in.root),
			"guards apply only in the workspace; of other directories, --share just the parts that may be seen")
	case in.flag == Mask && host.Within(full, in.dir):
		return "", msg.WithHint(fmt.Errorf("%s holds the current directory, %s", full, in.dir), "start in another directory")
	}
	// Only what the user typed can be a wildcard.
	literal := full
	for !isLiteral && !host.Within(literal, in.dir) {
		literal = filepath.Dir(literal)
	}
	return "." + escape(literal[len(in.root):]) + full[len(literal):], nil
}

// CheckExposed refuses an --expose that can lift nothing, which is usually a typo. It accepts
// a pattern with a wildcard, a path that a guard has or could have, and a directory, in which one may be.
// For an ordinary file it asks holdsSecret, since a file can be kept out for its content.
func (r *Rules) CheckExposed(root string, holdsSecret func(path string) bool) error {
	unlifted := *r
	unlifted.expose = nil
	for _, p := range r.expose {
		name := path.Clean(p.text)
		if strings.ContainsAny(name, wildcards) || slices.ContainsFunc(strings.Split(name, "/"), IsGitName) {
			continue
		}
		top, _ := unlifted.Protected(name)
		leadsToMask := slices.ContainsFunc(r.mask, func(mask pattern) bool { return mask.leadsTo(spellingsOf(new(foldBuffer), name)) })
		if top != "" || leadsToMask || unlifted.LeadsToProtected(name) || unlifted.Secret(name, false) != secrets.None {
			continue
		}
		info, err := os.Lstat(filepath.Join(root, name))
		if err != nil || info.Mode().IsRegular() && !holdsSecret(name) {
			return msg.WithHint(fmt.Errorf("--expose %s: no guard applies to it", name), "check the path, or leave the flag out")
		}
	}
	return nil
}
