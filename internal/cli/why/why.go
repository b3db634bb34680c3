// Package why says what a sandbox would do with a host, a URL or a path, and how to change that.
// It asks the code that enforces the rules, resolves no name and starts nothing. Start at Why.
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
	// Method is for a URL. Empty means GET.
	Method string
	// Dir is where a relative path starts.
	Dir string
	// Sandbox is the name that was given, if any, which the commands in the answer repeat.
	Sandbox string
}

// An Answer is a verdict with its grounds. Its text is not escaped.
type Answer struct {
	// Kind is "host", "url" or "path", and Target what was asked, in full and without credentials.
	Kind    string  `json:"kind"`
	Target  string  `json:"target"`
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`
	// Rule is the rule, setting or pattern that decides. From is its file and line, or its flag.
	Rule  string `json:"rule,omitempty"`
	Layer string `json:"layer,omitempty"`
	From  string `json:"from,omitempty"`
	List  string `json:"list,omitempty"`
	// Change lists the steps that together turn the verdict round.
	Change []string `json:"change"`
	Notes  []string `json:"notes"`
}

// A Verdict is the answer in a word.
type Verdict string

// The verdicts: for anything, for the network, and for paths.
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

// An inquiry is an Answer in the making.
type inquiry struct {
	Answer
	sandbox.Options
	question Question
	config   *config.Config
}

// Why answers for the sandbox that c describes. Of o it needs the Host, the Store and Notify.
func Why(ctx context.Context, o sandbox.Options, c *config.Config, q Question) (Answer, error) {
	in := &inquiry{Answer: Answer{Change: []string{}, Notes: []string{}}, Options: o, question: q, config: c}
	answer, err := in.read()
	if err != nil {
		return Answer{}, err
	}
	if err := c.Check(); err != nil {
		return Answer{}, err
	}
	untrusted, err := c.Untrusted()
	if err != nil {
		return Answer{}, err
	}
	var notices []string
	in.Spec, notices, err = c.Spec(config.Purpose{Looking: true})
	switch {
	case len(untrusted) > 0:
		in.Verdict, in.Reason, in.From = Untrusted, untrusted[0].Path+" is not trusted as it is now, so no sandbox starts here", untrusted[0].Path
		in.Change = append(in.Change, msg.Hint(err))
		return in.Answer, nil
	case err != nil:
		return Answer{}, err
	case in.Spec.Level == spec.None:
		in.Verdict, in.Reason = Unconfined, "at level none there is no sandbox"
		in.cite(modfile.Level, func(*spec.Spec) bool { return true })
		in.Change = append(in.Change, "start with --level standard")
		return in.Answer, nil
	}
	o.Notify(strings.Join(notices, "\n"))
	err = answer(ctx)
	return in.Answer, err
}

// read works out what kind of thing was asked about, and returns what answers for it.
func (in *inquiry) read() (func(context.Context) error, error) {
	q := in.question
	if q.Target == "" {
		return nil, msg.WithHint(errors.New("there is nothing to explain"), targetForms)
	}
	if !isPath(q.Dir, q.Target) {
		d, err := parseDestination(q.Target, q.Method)
		in.Kind, in.Target = d.kind(), d.String()
		if _, known := publicsuffix.PublicSuffix(d.name[strings.LastIndexByte(d.name, '.')+1:]); !known && d.name == q.Target {
			in.note("this was read as a host; for a file, write ./" + d.name)
		}
		return func(ctx context.Context) error { return in.network(ctx, d) }, err
	} else if q.Method != "" {
		return nil, msg.WithHint(errors.New(msg.Escape(q.Target)+" is a path, which has no method"), "write a URL with its https://")
	}
	in.Kind, in.Target = "path", q.Target
	if q.Target == "~" || strings.HasPrefix(q.Target, "~/") {
		in.Target = in.Host.Home + q.Target[1:]
	} else if q.Target[0] != '/' {
		in.Target = q.Dir + "/" + strings.TrimPrefix(q.Target, "./")
	}
	return in.path, nil
}

// isPath tells src/main.go from example.com/v1: what starts with a file here, or with nothing like a host, is a path.
func isPath(dir, target string) bool {
	first, _, _ := strings.Cut(target, "/")
	if _, err := netip.ParseAddr(first); err == nil || strings.Contains(target, "://") {
		return false
	} else if first == "" || first[0] == '.' || first[0] == '~' || first == "paddock.mod" {
		return true
	}
	_, err := os.Lstat(dir + "/" + first)
	return err == nil || first != "localhost" && !strings.ContainsAny(first, ".:")
}

func (in *inquiry) note(line string) { in.Notes = append(in.Notes, line) }

// cite names the highest setting of a key that, taken alone, gives a Spec that passes made.
func (in *inquiry) cite(key modfile.Key, made func(*spec.Spec) bool) {
	for _, s := range slices.Backward(in.config.Settings) {
		if s.Key != key {
			continue
		}
		alone := *in.config
		alone.Settings = []config.Setting{s}
		if result, _, err := alone.Spec(config.Purpose{Looking: true}); err == nil && made(result) {
			in.Rule, in.Layer, in.From = s.String(), s.Layer, s.Pos.String()
			return
		}
	}
}

// undoCited adds the step that takes the cited setting away.
func (in *inquiry) undoCited() {
	if in.Layer == config.LayerFlags {
		in.Change = append(in.Change, "leave out that "+in.From)
	} else {
		in.Change = append(in.Change, "take it out of "+in.From)
	}
}
