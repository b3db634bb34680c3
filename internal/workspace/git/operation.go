package git

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	excludeFile    = "info/exclude"
	attributesFile = "info/attributes"
	sparseFile     = "info/sparse-checkout"
	// maxSmallFile bounds a hook, a message or a patch, and maxSmallTotal all of those on one side.
	maxSmallFile  = 64 << 20
	maxSmallTotal = 256 << 20
)

// The value of a small file is one of these letters and then its content or target. That of a missing file is "".
const (
	plainFile      = "f"
	executableFile = "x"
	linkFile       = "l"
)

func fileIfAny(content string) string {
	if content == "" {
		return ""
	}
	return plainFile + content
}

func fileValue(dir *folder, name string) (string, error) {
	st, err := dir.stat(name)
	if isAbsent(err) {
		return "", nil
	} else if err == nil && isLinkStat(st) {
		target, err := dir.readlink(name)
		return linkFile + target, err
	}
	data, st, err := dir.readStat(name, maxSmallFile)
	switch {
	case isAbsent(err):
		return "", nil
	case err != nil:
		return "", err
	case st.Mode&unix.S_IXUSR != 0 && strings.HasPrefix(name, "hooks/"):
		return executableFile + string(data), nil
	}
	return plainFile + string(data), nil
}

func fileValues(dir *folder, names []string) (map[string]string, error) {
	values, total := map[string]string{}, 0
	for _, name := range names {
		value, err := fileValue(dir, name)
		if err != nil {
			return nil, err
		}
		if total += len(value); total > maxSmallTotal {
			return nil, dir.wrap(name, safefs.ErrTooLarge)
		}
		values[name] = value
	}
	return values, nil
}

func fileDigest(value string) string {
	if value == "" {
		return ""
	}
	return digestOf(value)
}

// swapFile gives a small file a new value, if it still has the old one.
func swapFile(dir *folder, name, old, value string) error {
	l, err := dir.lock(name, value[min(len(value), 1):])
	if err != nil {
		return err
	}
	defer func() {
		l.release()
		// Git takes even an empty directory for an operation in progress.
		for parent := path.Dir(name); isOperationDir(operationOf(name)) && parent != "."; parent = path.Dir(parent) {
			dir.removeEmpty(parent)
		}
	}()
	if now, err := fileValue(dir, name); err != nil || now != old {
		return firstError(err, dir.wrap(name, errBusy))
	}
	if value != "" && value[:1] != linkFile {
		return l.commit(value[:1] == executableFile)
	}
	if err := dir.remove(name); err != nil || value == "" {
		return err
	}
	return dir.symlink(value[1:], name)
}

// landFile is swapFile on the user's side, with an entry in the undo log.
func (p *pair) landFile(name, old, value string) error {
	return p.log.around([]change{{changeFile, p.path, name, old, value}}, func() error { return swapFile(p.user.folder, name, old, value) })
}

func isOperationDir(name string) bool {
	return name == "rebase-merge" || name == "rebase-apply" || name == "sequencer"
}

// isOperationFile reports whether a file at the top of a git directory holds the state of an operation.
func isOperationFile(name string) bool {
	return hasWord(" MERGE_HEAD MERGE_MSG MERGE_MODE SQUASH_MSG locked"+
		" BISECT_LOG BISECT_START BISECT_TERMS BISECT_NAMES BISECT_ANCESTORS_OK BISECT_FIRST_PARENT ", name)
}

// hasWord reports whether a list, which has a space before and after each word, has this one.
func hasWord(list, word string) bool {
	return word != "" && !strings.Contains(word, " ") && strings.Contains(list, " "+word+" ")
}

// operationOf returns the name of the files that only make sense together.
func operationOf(name string) string {
	first, _, _ := strings.Cut(name, "/")
	if !isOperationDir(first) {
		first, _, _ = strings.Cut(name, "_")
	}
	return first
}

// syncOperation carries the files of each operation from the side that changed them. If both did, the user's stay.
func (p *pair) syncOperation() error {
	ours, ourErr := fileValues(p.user.folder, p.user.operation)
	theirs, theirErr := fileValues(p.copy.folder, p.copy.operation)
	if err := firstError(ourErr, theirErr); err != nil {
		return err
	}
	names := slices.DeleteFunc(sortedKeys(ours, theirs, p.record.tables[tableUserFiles], p.record.tables[tableCopyFiles]), func(name string) bool {
		return name != sparseFile && !isOperationFile(name) && !isOperationDir(operationOf(name))
	})
	userChanged, copyChanged := map[string]bool{}, map[string]bool{}
	for _, name := range names {
		operation := operationOf(name)
		userChanged[operation] = userChanged[operation] || fileDigest(ours[name]) != p.record.get(tableUserFiles, name)
		copyChanged[operation] = copyChanged[operation] || fileDigest(theirs[name]) != p.record.get(tableCopyFiles, name)
	}
	var errs []error
	for _, name := range names {
		operation := operationOf(name)
		user, sandbox := ours[name], theirs[name]
		var err error
		switch {
		case user == sandbox:
		case p.dropping || userChanged[operation] && (p.Land || !copyChanged[operation]):
			err = swapFile(p.copy.folder, name, sandbox, user)
			sandbox = user
		case !p.Land:
			continue
		case fileDigest(sandbox) != p.record.get(tableCopyFiles, name):
			user, err = p.landOperationFile(name, user, sandbox)
		}
		p.result.Changed = p.result.Changed || user != ours[name] || sandbox != theirs[name]
		if err == nil {
			p.record.set(tableUserFiles, name, fileDigest(user))
			p.record.set(tableCopyFiles, name, fileDigest(sandbox))
		}
		errs = append(errs, err)
	}
	return firstError(errs...)
}

// landOperationFile lands the harmless part of a file, and returns the value that the user then has.
func (p *pair) landOperationFile(name, old, value string) (string, error) {
	if value != "" {
		content, ok := harmlessOperationFile(name, value[1:])
		if !ok || value[:1] != plainFile {
			return old, nil
		}
		if path.Base(name) == "git-rebase-todo" && content != value[1:] {
			p.say("the rebase in %s landed without its exec lines", p.shown())
		}
		value = plainFile + content
	}
	if value == old {
		return old, nil
	}
	if err := p.requireOperationCommits(name, value); err != nil {
		return old, err
	}
	return value, p.landFile(name, old, value)
}

// requireOperationCommits lands the commits that a file names, which the user's git may build on.
func (p *pair) requireOperationCommits(name, value string) error {
	if value == "" || !hasWord(" MERGE_HEAD onto orig-head autostash ", path.Base(name)) {
		return nil
	}
	hashes := strings.Fields(value[1:])
	if slices.ContainsFunc(hashes, func(hash string) bool { return !isHexHash(hash, p.hashSize()) }) {
		return fmt.Errorf("%s did not land: %w", name, errIncomplete)
	}
	kinds, err := p.require(slices.Clone(hashes))
	if err != nil {
		return err
	}
	if slices.ContainsFunc(hashes, func(hash string) bool { return kinds[hash] == "" }) {
		return fmt.Errorf("%s did not land: %w", name, errIncomplete)
	}
	return p.noteCommits(hashes, "")
}

// inertOperationFiles are the files in an operation's directory that git reads as a hash, a number, a flag or a text.
const inertOperationFiles = " onto orig-head head abort-safety autostash amend stopped-sha squash-onto original-commit" +
	" rewritten rewritten-list rewritten-pending current-fixups msgnum end next last" +
	" message message-squash message-fixup msg final-commit info patch onto_name" +
	" interactive quiet verbose signoff applying rebasing threeway sign utf8 keep messageid scissors quoted-cr dirtyindex" +
	" drop_redundant_commits keep_redundant_commits reschedule-failed-exec no-reschedule-failed-exec" +
	" allow_rerere_autoupdate rerere-autoupdate cdate_is_adate ignore_date "

// harmlessOperationFile returns what may land of a file: nothing in it runs a program, or is passed to one as an option.
func harmlessOperationFile(name, content string) (string, bool) {
	dir, base := path.Split(name)
	all := func(ok func(line string) bool) (string, bool) {
		return content, keepLines(content, ok) == content
	}
	switch {
	case name == "BISECT_START" || name == "BISECT_TERMS":
		return all(func(line string) bool { return IsRefName(branchPrefix+line) && line[0] != '-' })
	case name == "BISECT_NAMES":
		words := strings.ReplaceAll(content, "'--'", "")
		return content, isPlainWord(strings.NewReplacer("'", "", " ", "", "\n", "", "/", "").Replace("x"+words)) &&
			!strings.Contains(strings.ReplaceAll(" "+words, "'", ""), " -")
	case name == sparseFile || isOperationFile(name):
		return content, true
	case !isOperationDir(strings.TrimSuffix(dir, "/")):
		return "", false
	case hasWord(" git-rebase-todo git-rebase-todo.backup done todo ", base):
		return keepLines(content, isHarmlessTodo), true
	case base == "head-name":
		return all(func(line string) bool { return line == "detached HEAD" || isBranchName(line) })
	case base == "update-refs":
		return all(func(line string) bool { return isHexHash(line, len(line)/2) || isBranchName(line) })
	case base == "refs-to-delete":
		return keepLines(content, func(line string) bool { return IsRefName(line) && strings.HasPrefix(line, "refs/rewritten/") }), true
	case base == "author-script":
		return all(isAuthorLine)
	case base == "apply-opt":
		return "\n", true // `git am` needs the file, but its options can name files to write.
	case base == "opts":
		return FormatConfig(slices.DeleteFunc(ParseConfig(content), func(s Setting) bool {
			option, ok := strings.CutPrefix(s.Key, "options.")
			return !ok || !hasWord(" no-commit edit allow-empty allow-empty-message drop-redundant-commits keep-redundant-commits"+
				" signoff record-origin allow-ff mainline allow-rerere-auto default-msg-cleanup ", option)
		})), true
	}
	isPatch := dir == "rebase-apply/" && base != "" && strings.Trim(base, "0123456789") == ""
	return content, isPatch || hasWord(inertOperationFiles, base)
}

func isBranchName(name string) bool { return strings.HasPrefix(name, branchPrefix) && IsRefName(name) }

// isPlainWord reports whether s has only letters, digits, dots, dashes and underscores, and starts with none of the signs.
func isPlainWord(s string) bool {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	return s != "" && strings.Contains(alphanumeric, s[:1]) && strings.Trim(s, alphanumeric+"._-") == ""
}

func keepLines(content string, keep func(line string) bool) string {
	var kept strings.Builder
	for line := range strings.Lines(content) {
		if keep(strings.TrimSuffix(line, "\n")) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

func isHarmlessTodo(line string) bool {
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' || r == '\r' })
	switch {
	case len(words) == 0 || words[0][0] == '#':
		return true
	case words[0] == "update-ref" || words[0] == "u":
		return len(words) == 2 && isBranchName(words[1])
	}
	return hasWord(" pick p revert reword r edit e squash s fixup f break b drop d label l reset t merge m noop ", words[0])
}

// isAuthorLine reports whether a line only sets a name, an address or a date. An old git has the shell read it.
func isAuthorLine(line string) bool {
	name, quoted, _ := strings.Cut(line, "='")
	value, closed := strings.CutSuffix(quoted, "'")
	return hasWord(" GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_AUTHOR_DATE ", name) && closed &&
		!strings.Contains(strings.NewReplacer(`'\''`, "", `'\!'`, "").Replace(value), "'")
}
