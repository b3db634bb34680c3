package supervisor

import (
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent/history"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A ResumeHint tells the user how to resume an agent's conversation in its sandbox. Agents print a command of their own
// when they exit, but that one would run with no sandbox. The zero ResumeHint says nothing.
type ResumeHint struct {
	options sandbox.Options
	use     Use
	// before is when a conversation was last written to before the agent started.
	before int64
}

// ResumeHint must be called with the result of Fresh, before the command starts.
func (o *Opener) ResumeHint(options sandbox.Options) ResumeHint {
	return newResumeHint(options, o.use(*o.identity))
}

func newResumeHint(o sandbox.Options, use Use) ResumeHint {
	if o.Agent == nil || o.Spec.Level == spec.None {
		return ResumeHint{}
	}
	hint := ResumeHint{options: o, use: use}
	if o.Agent.Transcripts.Pattern != "" {
		_, hint.before = history.Latest(o.Box, o.Agent.Transcripts)
	}
	return hint
}

// Lines returns the hint for an agent that has exited with status, or nothing if it left no conversation. elsewhere
// says that the user may no longer be in the directory in which the agent was started.
func (h ResumeHint) Lines(status int, elsewhere bool) []string {
	args := h.agentArgs(status)
	if len(args) == 0 {
		return nil
	}
	words := slices.Concat([]string{"paddock", h.options.Agent.Name}, h.flags(), []string{"--"}, args)
	for i, word := range words {
		words[i] = msg.Quote(word)
	}
	if elsewhere {
		words = slices.Insert(words, 0, "cd", msg.Quote(h.use.Here), "&&")
	}
	return []string{"to resume in the sandbox: " + strings.Join(words, " ")}
}

// agentArgs returns the agent's arguments that resume its conversation, or nil.
func (h ResumeHint) agentArgs(status int) []string {
	profile := h.options.Agent
	switch {
	case profile == nil:
	case profile.Transcripts.Pattern != "":
		id, modified := history.Latest(h.options.Box, profile.Transcripts)
		if id != "" && modified != h.before {
			return profile.ResumeArgs(id)
		}
	case status == 0 && profile.HoldsConversation(h.use.Args):
		return profile.ResumeArgs("")
	}
	return nil
}

// flags returns the flags that give the next start the same sandbox, with the same guards.
func (h ResumeHint) flags() []string {
	words := []string{"-s", h.options.Box.ID.String()}
	if h.use.Profile != "" {
		words = append(words, "--profile", h.use.Profile)
	}
	for _, flag := range h.use.Flags {
		words = append(words, "--"+flag.Name)
		if flag.Value != "" {
			words = append(words, flag.Value)
		}
	}
	if h.use.Safe {
		words = append(words, "--safe")
	}
	if h.use.NoCheckpoint {
		words = append(words, "--no-checkpoint")
	}
	return words
}
