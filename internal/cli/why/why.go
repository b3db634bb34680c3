// Package why implements `paddock why`: it explains what a sandbox would do with a host, a URL or a path, and how to
// change that. It asks the same code that enforces the rules, but resolves no host name and starts nothing.
//
// Start reading at Explain. network.go handles hosts and URLs, and path.go handles paths.
package why

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Question is what the user typed.
type Question struct {
	Target string
	// Method is the HTTP method for a URL. The default is GET.
	Method string
	// Dir is the directory in which a relative path starts.
	Dir string
	// Sandbox is the name that the user gave with -s, if any. The suggested commands repeat it.
	Sandbox string
}

// An Answer is a verdict with its reasons. Its texts are not escaped.
type Answer struct {
	// Kind is "host", "url" or "path". Target is what was asked about, in its full form and without credentials.
	Kind    string  `json:"kind"`
	Target  string  `json:"target"`
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`
	// Rule is the rule, setting or pattern that decides. From is its file and line, or its flag. List is the blocklist
	// that it comes from, if any.
	Rule  string `json:"rule,omitempty"`
	Layer string `json:"layer,omitempty"`
	From  string `json:"from,omitempty"`
	List  string `json:"list,omitempty"`
	// Change lists the steps that together would reverse the verdict.
	Change []string `json:"change"`
	Notes  []string `json:"notes"`
}

// A Verdict is the answer in one word.
type Verdict string

// The first group of verdicts applies to any target, the second to hosts and URLs, and the third to paths.
const (
	Untrusted  Verdict = "untrusted"
	Unconfined Verdict = "unconfined"
	Private    Verdict = "private"

	Allowed   Verdict = "allowed"
	Refused   Verdict = "refused"
	Inspected Verdict = "inspected"

	Masked    Verdict = "masked"
	Protected Verdict = "protected"
	Writable  Verdict = "writable"
	Shared    Verdict = "shared"
	Copied    Verdict = "copied"
	ReadOnly  Verdict = "read-only"
	Absent    Verdict = "absent"
)

// An explainer builds the Answer to one Question. Its methods fill in the embedded Answer.
type explainer struct {
	Answer
	sandbox.Options
	question Question
	config   *config.Config
}

// Explain answers a question for the sandbox that cfg describes. It uses only the fields Host, Store and Notify of
// opts.
func Explain(ctx context.Context, opts sandbox.Options, cfg *config.Config, q Question) (Answer, error) {
	ex := &explainer{Answer: Answer{Change: []string{}, Notes: []string{}}, Options: opts, question: q, config: cfg}
	explainTarget, err := ex.parseTarget()
	if err != nil {
		return Answer{}, err
	}
	if err := cfg.Check(); err != nil {
		return Answer{}, err
	}
	untrusted, err := cfg.Untrusted()
	if err != nil {
		return Answer{}, err
	}
	var notices []string
	ex.Spec, notices, err = cfg.Spec(config.Purpose{DisplayOnly: true})
	switch {
	case len(untrusted) > 0:
		ex.From = untrusted[0].Path
		ex.decide(Untrusted, ex.From+" is not trusted as it is now, so no sandbox starts here")
		ex.suggest(msg.Hint(err))
		return ex.Answer, nil
	case err != nil:
		return Answer{}, err
	case ex.Spec.Level == spec.None:
		ex.decide(Unconfined, "at level none there is no sandbox")
		ex.cite(modfile.Level, anySpec)
		ex.suggest("start with --level standard")
		return ex.Answer, nil
	}
	opts.Notify(strings.Join(notices, "\n"))
	err = explainTarget(ctx)
	return ex.Answer, err
}

// parseTarget works out whether the target is a path or a network destination, and sets Kind and Target. It returns
// the function that explains such a target.
func (ex *explainer) parseTarget() (func(context.Context) error, error) {
	question := ex.question
	if question.Target == "" {
		return nil, msg.WithHint(errors.New("there is nothing to explain"), targetForms)
	}
	if !isPath(question.Dir, question.Target) {
		dest, err := parseDestination(question.Target, question.Method)
		ex.Kind, ex.Target = dest.kind(), dest.String()
		// A bare name with an unknown top-level domain, such as notes.txt, was probably meant as a file.
		topLevelDomain := dest.name[strings.LastIndexByte(dest.name, '.')+1:]
		if _, known := publicsuffix.PublicSuffix(topLevelDomain); !known && dest.name == question.Target {
			ex.note("this was read as a host; for a file, write ./" + dest.name)
		}
		return func(ctx context.Context) error { return ex.explainNetwork(ctx, dest) }, err
	}
	if question.Method != "" {
		return nil, msg.WithHint(errors.New(msg.Escape(question.Target)+" is a path, which has no method"), "write a URL with its https://")
	}
	ex.Kind, ex.Target = "path", question.Target
	if question.Target == "~" || strings.HasPrefix(question.Target, "~/") {
		ex.Target = ex.Host.Home + question.Target[1:]
	} else if question.Target[0] != '/' {
		ex.Target = question.Dir + "/" + strings.TrimPrefix(question.Target, "./")
	}
	return ex.explainPath, nil
}

// isPath tells a path such as src/main.go from a destination such as example.com/v1. The target is a path if its first
// element exists in dir, or does not look like a host.
func isPath(dir, target string) bool {
	first, _, _ := strings.Cut(target, "/")
	if _, err := netip.ParseAddr(first); err == nil || strings.Contains(target, "://") {
		return false
	}
	if first == "" || first[0] == '.' || first[0] == '~' || first == "paddock.mod" {
		return true
	}
	if _, err := os.Lstat(dir + "/" + first); err == nil {
		return true
	}
	looksLikeHost := first == "localhost" || strings.ContainsAny(first, ".:")
	return !looksLikeHost
}

// decide sets the verdict and its reason.
func (ex *explainer) decide(verdict Verdict, reason string) {
	ex.Verdict = verdict
	ex.Reason = reason
}

// suggest adds a step that helps to reverse the verdict.
func (ex *explainer) suggest(step string) {
	ex.Change = append(ex.Change, step)
}

// anySpec is the test for cite that accepts every setting of its key.
func anySpec(*spec.Spec) bool { return true }

func (ex *explainer) note(line string) { ex.Notes = append(ex.Notes, line) }

// cite finds the setting that is responsible for the verdict, and records it in Rule, Layer and From. It tries each
// setting of key on its own, highest precedence first, until one yields a Spec for which hasEffect is true.
func (ex *explainer) cite(key modfile.Key, hasEffect func(*spec.Spec) bool) {
	for _, s := range slices.Backward(ex.config.Settings) {
		if s.Key != key {
			continue
		}
		alone := *ex.config
		alone.Settings = []config.Setting{s}
		if result, _, err := alone.Spec(config.Purpose{DisplayOnly: true}); err == nil && hasEffect(result) {
			ex.Rule, ex.Layer, ex.From = s.String(), s.Layer, s.Pos.String()
			return
		}
	}
}

// suggestRemovingCited suggests removing the setting that cite found.
func (ex *explainer) suggestRemovingCited() {
	if ex.Layer == config.LayerFlags {
		ex.suggest("leave out that " + ex.From)
	} else {
		ex.suggest("take it out of " + ex.From)
	}
}
