package modfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Parse reads a file. name is used in positions.
func Parse(name string, data []byte) (*File, error) {
	source, err := decode(name, data)
	if err != nil {
		return nil, err
	}
	tokens, err := lex(name, source)
	if err != nil {
		return nil, err
	}
	statements, _, err := group(tokens, nil, 0)
	if err != nil {
		return nil, err
	}
	p := &parser{file: new(File), blocks: map[string]Pos{}}
	if err := p.read(statements, "a file", topLevel()); err != nil {
		return nil, err
	}
	return p.file, nil
}

type parser struct {
	file   *File
	blocks map[string]Pos
	// entries and singles belong to the block that is being read.
	entries []Entry
	singles map[Key]Pos
}

// A directive is a word that can start a statement.
type directive struct {
	word string
	// read gets the statement with the word still in it.
	read reader
	// holds lists the directives of its block, if it has such.
	holds []directive
}

type reader func(p *parser, s statement) error

func (p *parser) read(statements []statement, where string, known []directive) error {
	for _, s := range statements {
		i := slices.IndexFunc(known, func(d directive) bool { return s.words[0].is(d.word) })
		if i < 0 {
			return unknown(s.words[0], where, known)
		}
		if err := known[i].read(p, s); err != nil {
			return err
		}
	}
	return nil
}

// is compares a keyword, in any case.
func (t token) is(keyword string) bool { return t.kind == word && strings.EqualFold(t.text, keyword) }

func unknown(t token, where string, known []directive) error {
	var words []string
	for _, d := range known {
		words = append(words, d.word)
	}
	next := "it can hold " + strings.Join(words, ", ")
	if path := find(strings.ToLower(t.text), topLevel()); path != "" {
		next = "it belongs in " + path
	} else if near := msg.Nearest(strings.ToLower(t.text), words); near != "" {
		next = "did you mean " + near + "?"
	}
	return t.pos.fail(fmt.Sprintf("%q is not known in %s", msg.Clip(t.text), where), next)
}

// find shows the blocks that lead to a word, such as "sandbox ( network ( allow ... ) )".
func find(wanted string, within []directive) string {
	for _, d := range within {
		if d.word == wanted {
			return wanted + " ..."
		} else if path := find(wanted, d.holds); path != "" {
			return d.word + " ( " + path + " )"
		}
	}
	return ""
}

func (p *parser) add(key Key, at token, args ...string) {
	p.entries = append(p.entries, Entry{Key: key, Args: args, Pos: at.pos})
}

// addOnce refuses a second value, which would silently undo the first.
func (p *parser) addOnce(key Key, name token, at token, args ...string) error {
	if first, ok := p.singles[key]; ok {
		return name.pos.fail(fmt.Sprintf("%s is set on line %d already", name.text, first.Line), "keep one of the two")
	}
	p.singles[key] = name.pos
	p.add(key, at, args...)
	return nil
}

// args returns the words after the first, and checks their number. A max of 0 is no limit; -1 allows none.
func (s statement) args(least, most int, form string) ([]token, error) {
	name, args := s.words[0], s.words[1:]
	next := "write " + strings.TrimSpace(name.text+" "+form)
	if len(args) > 0 && args[0].is("=") {
		return nil, args[0].pos.fail(name.text+" takes no =", next)
	}
	switch {
	case s.hasBlock:
		return nil, name.pos.fail(name.text+" takes no block", next)
	case len(args) < least:
		return nil, name.pos.fail(name.text+" lacks a value", next)
	case most != 0 && len(args) > max(most, 0):
		extra := args[max(most, 0)]
		return nil, extra.pos.fail(fmt.Sprintf("%q is one word too many", msg.Clip(extra.text)), next+", on a line of its own")
	}
	return args, nil
}

// lines returns the lines of a block of plain values. With bare, the values may also follow the first skip words directly.
func (s statement) lines(skip int, bare bool) ([][]token, error) {
	name := s.words[0]
	switch {
	case !s.hasBlock && bare && len(s.words) > skip:
		return [][]token{s.words[skip:]}, nil
	case !s.hasBlock || len(s.words) > skip:
		return nil, name.pos.fail(name.text+" needs a block", "write "+strings.Join(texts(s.words[:skip]), " ")+" ( ... )")
	}
	var lines [][]token
	for _, line := range s.block {
		if line.hasBlock {
			return nil, line.words[0].pos.fail("no block can stand in "+name.text, `look for a missing ), or put a value with parentheses in "quotes"`)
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

func version(_ *parser, s statement) error {
	args, err := s.args(1, 1, strconv.Itoa(Version))
	if err != nil {
		return err
	}
	switch number, err := strconv.ParseUint(args[0].text, 10, 31); {
	case err != nil || number == 0:
		return args[0].pos.fail("the format's version is a whole number", "write paddock 1, or leave the line out")
	case number > Version:
		return args[0].pos.fail(fmt.Sprintf("this file is in version %d of the format, and this paddock reads version %d", number, Version), "upgrade paddock")
	}
	return nil
}

// named reads a top-level block, and hands it to keep.
func named(word string, holds []directive, keep func(*File, Block)) directive {
	return directive{word: word, holds: holds, read: func(p *parser, s statement) error {
		block, id := Block{Pos: s.words[0].pos}, word
		if !s.hasBlock || len(s.words) > 2 || len(s.words) == 1 && word != "sandbox" {
			return block.Pos.fail(word+" needs one name and a block", "write "+word+" NAME ( ... )")
		}
		if len(s.words) == 2 {
			block.Name = s.words[1].text
			if err := CheckName(block.Name); err != nil {
				return s.words[1].pos.Wrap(err)
			}
		}
		if word != "sandbox" {
			id += " " + block.Name
		}
		if first, ok := p.blocks[id]; ok {
			return block.Pos.fail(fmt.Sprintf("there is a %s on line %d already", id, first.Line), "join the two")
		}
		p.blocks[id], p.entries, p.singles = block.Pos, nil, map[Key]Pos{}
		if err := p.read(s.block, word, holds); err != nil {
			return err
		}
		block.Entries = p.entries
		keep(p.file, block)
		return nil
	}}
}

func section(word string, holds ...directive) directive {
	return directive{word: word, holds: holds, read: func(p *parser, s statement) error {
		if !s.hasBlock || len(s.words) > 1 {
			return s.words[0].pos.fail(word+" needs a block", "write "+word+" ( ... )")
		}
		return p.read(s.block, word, holds)
	}}
}
