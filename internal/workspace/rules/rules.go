// Package rules decides, by name alone, which paths in a workspace are secret and which are protected.
// It joins the built-in lists with the user's --mask, --protect and --expose.
//
// A path is a clean slash path from the workspace's top. Names are compared as [Fold] spells them, on every
// file system. Only --expose is compared exactly, so that it lifts no more than it names.
// Only [Patterns] and [Rules.CheckExposed] touch the disk.
//
// Start with [Rules.Secret] and [Rules.Protected]. To protect another name, add it to protectedNames in builtin.go.
package rules

import (
	"path"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// Found holds the exact paths that the gate has found: the targets of the user's links, and what git's config names.
// Each covers what is below it.
type Found struct {
	Protect, Mask []string
	// HookDirs are the values of core.hooksPath. Each counts at any depth, since a worktree can be made anywhere.
	// Below one, the names for which IsHook is true are protected. IsHook is given a folded name.
	HookDirs []string
	// Programs are what git's config names by a relative path, such as a filter. Each counts at any depth too.
	Programs []string
	IsHook   func(name string) bool
}

// Rules holds the rules of one workspace. It is immutable, and safe for concurrent use.
type Rules struct {
	protect, mask, expose   []pattern
	foundProtect, foundMask []pattern
	// hookFiles match whatever is in a directory of hooks.
	hookFiles []pattern
	isHook    func(string) bool
}

// New returns the rules for the user's guards, whose patterns come from [Patterns].
func New(guards spec.Guards, found Found) *Rules {
	r := &Rules{isHook: found.IsHook}
	for _, text := range guards.Protect {
		r.protect = append(r.protect, compile(text))
	}
	for _, text := range guards.Mask {
		r.mask = append(r.mask, compile(text))
	}
	for _, text := range guards.Expose {
		r.expose = append(r.expose, compile(text))
	}
	for _, name := range found.Protect {
		r.foundProtect = append(r.foundProtect, compileFound(escape(name)))
	}
	for _, name := range found.Programs {
		r.foundProtect = append(r.foundProtect, compileFound(path.Join(anyDepth, escape(name))))
	}
	for _, name := range found.Mask {
		r.foundMask = append(r.foundMask, compileFound(escape(name)))
	}
	for _, dir := range found.HookDirs {
		r.hookFiles = append(r.hookFiles, compileFound(path.Join(anyDepth, escape(dir), "*")))
	}
	return r
}

// These are the values of the isDir argument of [Rules.Secret] and [Rules.Explain].
const (
	AsDir  = true
	AsFile = false
)

// Secret says what the sandbox sees of a path. All that is in a hidden directory is hidden.
// A directory on the way to an exposed path is not, though the rest of what it holds is.
func (r *Rules) Secret(path string, isDir bool) secrets.Kind {
	var scratch foldBuffer
	kind, guard := r.secret(spellingsOf(&scratch, path), isDir)
	if kind == secrets.None || r.liftedBy(guard, path, isDir) != "" {
		return secrets.None
	}
	return kind
}

// secret is Secret without regard to --expose. It also returns the guard that applies.
func (r *Rules) secret(spelled spellings, isDir bool) (secrets.Kind, match) {
	kind, guard := builtInSecret(spelled.folded, isDir)
	if kind == secrets.None && spelled.wasTrimmed() {
		kind, guard = builtInSecret(spelled.caseFolded, isDir)
	}
	masked := firstMatch(r.mask, spelled, "").orShallower(firstMatch(r.foundMask, spelled, ""))
	if masked.depth > 0 {
		return secrets.Hidden, masked.orShallower(guard)
	}
	return kind, guard
}

// builtInSecret returns the kind of the first secret name in a folded path, going down from the root.
func builtInSecret(folded string, isDir bool) (secrets.Kind, match) {
	inDependency := false
	for start, depth := 0, 1; start < len(folded); depth++ {
		name, _, isAbove := strings.Cut(folded[start:], "/")
		end := start + len(name)
		if kind, what := secrets.Describe(folded[:end], isDir || isAbove, inDependency); kind != secrets.None {
			return kind, match{depth: depth, builtIn: what}
		}
		inDependency = inDependency || isAbove && isDependency(name)
		start = end + 1
	}
	return secrets.None, match{}
}

// isRealDotenv reports whether a file's folded name is .env*, and not that of an example.
func isRealDotenv(name string) bool {
	isDotenv := strings.HasPrefix(name, ".env") && secrets.ByFileName(name) != secrets.None
	return isDotenv || mayBeShortNameOf(name, ".env.*")
}

// Masked reports whether --mask covers the path, and no --expose lifts that.
func (r *Rules) Masked(path string) bool { return r.covers(r.mask, path) }

// ReadOnly reports whether --protect covers the path, and no --expose lifts that.
func (r *Rules) ReadOnly(path string) bool { return r.covers(r.protect, path) }

func (r *Rules) covers(patterns []pattern, path string) bool {
	if len(patterns) == 0 {
		return false
	}
	var scratch foldBuffer
	guard := firstMatch(patterns, spellingsOf(&scratch, path), "")
	return guard.depth > 0 && r.liftedBy(guard, path, excludeAncestors) == ""
}

// Exposed reports whether --expose names the path or a directory above it.
func (r *Rules) Exposed(path string) bool {
	for i := range r.expose {
		if depth, _ := matchSegments(r.expose[i].exact, path, withoutShortNames); depth > 0 {
			return true
		}
	}
	return false
}

// MayMatchBelow reports whether a stored --expose pattern leads into dir. One that applies in any directory does not.
func MayMatchBelow(expose, dir string) bool {
	exposed := compile(expose)
	depth, below := matchSegments(exposed.exact, dir, withoutShortNames)
	return depth > 0 || below && exposed.fixedDepth > 0
}

// excludeAncestors is the usual value of liftedBy's last argument.
const excludeAncestors = false

// liftedBy returns the --expose pattern that lifts a guard from the path, or "". A pattern reaches into a guarded
// directory only if it names the way there: '*.pem' does not open .ssh. With includeAncestors, a directory on the way to
// an exposed path counts too.
func (r *Rules) liftedBy(guard match, path string, includeAncestors bool) string {
	for i := range r.expose {
		exposed := &r.expose[i]
		depth, below := matchSegments(exposed.exact, path, withoutShortNames)
		reaches := exposed.fixedDepth >= guard.depth
		namesPath := depth > 0 && (depth <= guard.depth || reaches)
		leadsThrough := includeAncestors && below && reaches
		if namesPath || leadsThrough {
			return exposed.text
		}
	}
	return ""
}

// Protected returns the protected path at or above path, and a few words on why it is. Both are empty if there is none.
// The built-in names do not count in a dependency directory.
//
// End the path with a slash if it is a directory: a file called .env is protected, and a virtualenv of that name is not.
func (r *Rules) Protected(path string) (top, reason string) {
	var scratch foldBuffer
	guard := r.protection(spellingsOf(&scratch, path))
	if guard.depth == 0 || r.liftedBy(guard, path, excludeAncestors) != "" {
		return "", ""
	}
	return firstNames(path, guard.depth), guard.reason
}

// protection returns the shallowest of all protections that apply to a path, ignoring --expose.
func (r *Rules) protection(spelled spellings) match {
	return firstMatch(r.protect, spelled, ReasonAsked).
		orShallower(spelled.builtIn(skipDependencies)).
		orShallower(r.hook(spelled)).
		orShallower(firstMatch(r.foundProtect, spelled, ReasonFound))
}

// hook matches a file that git would run from a directory named by core.hooksPath.
func (r *Rules) hook(spelled spellings) match {
	if firstMatch(r.hookFiles, spelled, "").depth == 0 {
		return match{}
	}
	name := spelled.folded[strings.LastIndexByte(spelled.folded, '/')+1:]
	_, _, isShort := cutShortName(name)
	// A short name could stand for any hook. Cloning the name lets the compiler keep the caller's foldBuffer on the stack.
	if name != "" && (isShort || r.isHook == nil || r.isHook(strings.Clone(name))) {
		return match{depth: strings.Count(spelled.folded, "/") + 1, reason: ReasonHook}
	}
	return match{}
}

// LeadsToProtected reports whether a link at path, or a directory that is moved there, would supply protected paths.
func (r *Rules) LeadsToProtected(path string) bool {
	var scratch foldBuffer
	spelled := spellingsOf(&scratch, strings.TrimSuffix(path, "/"))
	leads := leadsToBuiltIn(spelled.folded)
	for _, patterns := range [...][]pattern{r.protect, r.foundProtect, r.hookFiles} {
		for i := 0; i < len(patterns) && !leads; i++ {
			leads = patterns[i].leadsTo(spelled)
		}
	}
	return leads && !r.Exposed(path)
}

// Grounds say what the rules make of a path, whether it exists or not. A dotenv file has both guards.
type Grounds struct {
	// Secret is what the sandbox would see of the path if no --expose lifted the Mask.
	Secret        secrets.Kind
	Mask, Protect Cause
}

// A Cause says why one guard applies.
type Cause struct {
	// At is the guarded path: the one that was asked about, or a directory above it. It is empty if the guard does not apply.
	At string
	// Asked is the user's pattern, as the Guards store it. BuiltIn is paddock's name for a protected path,
	// or a few words on the kind of secret. With neither, the gate has found the path.
	Asked, BuiltIn string
	// Reason is that of [Rules.Protected].
	Reason string
	// Exposed is the user's pattern that lifts the guard, if one does.
	Exposed string
}

// Explain returns the grounds for what [Rules.Secret] and [Rules.Protected] say.
func (r *Rules) Explain(path string, isDir bool) Grounds {
	cause := func(guard match, includeAncestors bool) Cause {
		if guard.depth == 0 {
			return Cause{}
		}
		return Cause{
			At:      firstNames(path, guard.depth),
			Asked:   guard.userPattern,
			BuiltIn: guard.builtIn,
			Reason:  guard.reason,
			Exposed: r.liftedBy(guard, path, includeAncestors),
		}
	}
	marked := path
	if isDir {
		marked += "/"
	}
	kind, hiding := r.secret(spellingsOf(new(foldBuffer), path), isDir)
	protecting := r.protection(spellingsOf(new(foldBuffer), marked))
	return Grounds{Secret: kind, Mask: cause(hiding, isDir), Protect: cause(protecting, excludeAncestors)}
}
