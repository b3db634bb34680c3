package agent

import (
	"path"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// Transcripts describes the files in which an agent keeps each conversation. Its patterns are PathScheme patterns,
// relative to the directory that holds them all. The zero value is for an agent that has no such files.
type Transcripts struct {
	dir configPath
	// Pattern matches one file for each conversation, and may match those of other projects too. Unless OwnerFile is
	// set, each file names its working directory in a JSON field "cwd".
	Pattern string
	// Attachments are patterns for the other files of a conversation. They are relative to the directory of its
	// transcript, and <id> stands for the conversation's ID.
	Attachments []string
	// Memory matches the notes that the agent keeps about the project.
	Memory string
	// OwnerFile, if set, names the file in each <name> directory that holds the path of that directory's project.
	OwnerFile string
	// adapt, if set, implements Adapt.
	adapt func(transcript []byte, argv []string) []byte
	// indexFlag, if set, asks the agent for the latest conversation in an index that lacks imported files. name then
	// implements Name.
	indexFlag string
	name      func(argv []string, id string, head []byte) []string
}

// AsksIndex reports whether argv asks for the latest conversation in a way that misses imported ones.
func (t Transcripts) AsksIndex(argv []string) bool {
	return t.indexFlag != "" && slices.Contains(beforeDoubleDash(argv), t.indexFlag)
}

// Name changes a command line for which AsksIndex is true, so that it asks for the conversation with this ID. It returns
// nil if the agent would pass over that conversation, whose transcript starts with head.
func (t Transcripts) Name(argv []string, id string, head []byte) []string {
	return t.name(argv, id, head)
}

// Adapt changes a transcript from outside, so that the agent offers to resume it when it is started with argv.
func (t Transcripts) Adapt(transcript []byte, argv []string) []byte {
	if t.adapt == nil {
		return transcript
	}
	return t.adapt(transcript, argv)
}

// OnHost returns the directory in which the user's own agent keeps the files.
func (t Transcripts) OnHost(h host.Host) string { return t.dir.onHost(h) }

// InHome converts one of the patterns, or a path that matched it, to one that is relative to a private home.
func (t Transcripts) InHome(name string) string { return path.Join(t.dir.inHome(), name) }

// ResumeArgs returns the arguments with which the agent resumes a conversation, or nil if it has none. An agent with
// Transcripts needs the conversation's ID, and any other resumes its latest.
func (p Profile) ResumeArgs(id string) []string {
	var args []string
	for _, arg := range p.resume {
		args = append(args, strings.ReplaceAll(arg, "<id>", id))
	}
	return args
}

// HoldsConversation reports whether the agent holds a conversation when it gets these arguments, as opposed to printing
// its help or running one of its other subcommands.
func (p Profile) HoldsConversation(args []string) bool {
	isOtherCommand := len(args) > 0 && slices.Contains(p.flagless, args[0])
	return !isOtherCommand && !hasFlag(args, []string{"--help", "-h", "--version", "-v"})
}
