package modfile

import (
	"fmt"
	"math"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A statement is the words of one line, and the block in parentheses that follows them, if any.
type statement struct {
	words    []token
	hasBlock bool
	block    []statement
}

// groupStatements groups tokens into nested statements. If opener is set, it stops after the parenthesis that closes
// opener, and returns the remaining tokens.
func groupStatements(tokens []token, opener *token, depth int) (statements []statement, rest []token, err error) {
	var current statement
	finish := func() {
		if len(current.words) > 0 {
			statements = append(statements, current)
		}
		current = statement{}
	}
	for len(tokens) > 0 {
		tok := tokens[0]
		tokens = tokens[1:]
		switch {
		case tok.kind == newlineToken:
			finish()
		case tok.kind == closeToken && opener == nil:
			return nil, nil, tok.pos.fail("this ) closes nothing", "delete it, or add the ( that it belongs to")
		case tok.kind == closeToken:
			finish()
			return statements, tokens, nil
		case tok.kind != openToken:
			current.words = append(current.words, tok)
		case len(current.words) == 0:
			return nil, nil, tok.pos.fail("this ( has no word before it", "put it on the line of the word that it belongs to")
		case depth == maxDepth:
			return nil, nil, tok.pos.fail(fmt.Sprintf("blocks are nested over %d deep", maxDepth), "look for a missing )")
		default:
			if current.block, tokens, err = groupStatements(tokens, &tok, depth+1); err != nil {
				return nil, nil, err
			}
			current.hasBlock = true
			finish()
		}
	}
	if opener != nil {
		return nil, nil, opener.pos.fail("this ( is never closed", "add the ) at the end of its block")
	}
	finish()
	return statements, nil, nil
}

// unlimited is the maximum for a statement that takes any number of arguments.
const unlimited = math.MaxInt

// args returns the words after the keyword, and checks their number. form shows their syntax in the hint.
func (s statement) args(minArgs, maxArgs int, form string) ([]token, error) {
	name, args := s.words[0], s.words[1:]
	next := "write " + strings.TrimSpace(name.text+" "+form)
	if len(args) > 0 && args[0].is("=") {
		return nil, args[0].pos.fail(name.text+" takes no =", next)
	}
	switch {
	case s.hasBlock:
		return nil, name.pos.fail(name.text+" takes no block", next)
	case len(args) < minArgs:
		return nil, name.pos.fail(name.text+" lacks a value", next)
	case len(args) > maxArgs:
		extra := args[maxArgs]
		return nil, extra.pos.fail(fmt.Sprintf("%q is one word too many", msg.Clip(extra.text)), next+", on a line of its own")
	}
	return args, nil
}

// valueLines is like blockLines, but also accepts values that follow the keywords directly, with no block.
func (s statement) valueLines(keywords int) ([][]token, error) {
	if !s.hasBlock && len(s.words) > keywords {
		return [][]token{s.words[keywords:]}, nil
	}
	return s.blockLines(keywords)
}

// blockLines returns the lines of a block of plain values, which must follow that many keywords.
func (s statement) blockLines(keywords int) ([][]token, error) {
	name := s.words[0]
	if !s.hasBlock || len(s.words) > keywords {
		return nil, name.pos.fail(name.text+" needs a block", "write "+strings.Join(texts(s.words[:keywords]), " ")+" ( ... )")
	}
	var lines [][]token
	for _, line := range s.block {
		if line.hasBlock {
			return nil, line.words[0].pos.fail(name.text+" cannot hold a nested block", `look for a missing ), or put a value with parentheses in "quotes"`)
		}
		lines = append(lines, line.words)
	}
	return lines, nil
}

func texts(tokens []token) []string {
	words := make([]string, len(tokens))
	for i, t := range tokens {
		words[i] = t.text
	}
	return words
}
