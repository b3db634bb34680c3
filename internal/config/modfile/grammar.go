package modfile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// topLevel is the grammar.
func topLevel() []directive {
	machine := []directive{
		single("wall", Wall, "NAME"), {word: "provider", read: provider}, single("level", Level, "standard"),
		single("image", Image, "REFERENCE"), single("kernel", Kernel, "PATH"), single("disk", Disk, "32GiB"),
		single("cpu", CPU, "4"), single("memory", Memory, "2GiB"), single("memory_max", MemoryMax, "8GiB"),
		single("pids", PIDs, "2048"), single("tmp_size", TmpSize, "1GiB"), flag("nested", Nested),
		single("idle_timeout", IdleTimeout, "30m"),
		single("kube_context", KubeContext, "NAME"), single("kube_namespace", KubeNamespace, "NAME"), single("kube_linger", KubeLinger, "24h"),
		single("kube_runtime_class", KubeRuntimeClass, "NAME"), single("kube_node_selector", KubeNodeSelector, "LABEL=VALUE"),
	}
	allow, deny := directive{word: "allow", read: rules(Allow)}, directive{word: "deny", read: rules(Deny)}
	shared := []directive{
		section("network", list("use", Use, "POLICY..."), allow, deny, flag("open", Open), list("host_port", HostPort, "PORT...")),
		{word: "env", read: env},
		table("secrets", Secret, 2, 0, "NAME HOST... [shared]"),
		table("files", Copy, 1, 3, "HOST [GUEST] [MODE]"),
		table("shares", Share, 1, 3, "HOST [GUEST] [ro|rw]"),
		section("agent", single("default", DefaultAgent, "claude"), prose("instructions", Instructions), prose("memory", AgentMemory)),
	}
	sandbox := slices.Concat([]directive{section("machine", machine...), section("vm", machine...)}, shared, []directive{
		section("git", single("mode", GitMode, "guarded"), directive{word: "push", read: push}),
		section("paths", list("protect", Protect, "PATH..."), list("mask", Mask, "PATH..."), list("expose", Expose, "PATH..."),
			flag("review", Review)),
		{word: "forwards", read: forwards},
		{word: "on", read: hook},
		{word: "includes", read: values(Include, 1)},
		{word: "skills", read: skip(1)},
	})
	policy := []directive{allow, deny, list("source", Source, "URL"), single("refresh", Refresh, "24h")}
	return []directive{
		{word: "paddock", read: version},
		{word: "clawk", read: version},
		named("sandbox", sandbox, func(f *File, b Block) { f.Sandbox = b }),
		named("policy", policy, func(f *File, b Block) { f.Policies = append(f.Policies, b) }),
		named("namespace", shared, func(f *File, b Block) { f.Namespaces = append(f.Namespaces, b) }),
	}
}

func single(word string, key Key, form string) directive {
	return directive{word: word, read: func(p *parser, s statement) error {
		args, err := s.args(1, 1, form)
		if err != nil {
			return err
		}
		return p.addOnce(key, s.words[0], args[0], args[0].text)
	}}
}

func flag(word string, key Key) directive {
	return directive{word: word, read: func(p *parser, s statement) error {
		if _, err := s.args(0, -1, ""); err != nil {
			return err
		}
		return p.addOnce(key, s.words[0], s.words[0])
	}}
}

// list takes any number of values, and may repeat.
func list(word string, key Key, form string) directive {
	return directive{word: word, read: func(p *parser, s statement) error {
		args, err := s.args(1, 0, form)
		for _, arg := range args {
			p.add(key, arg, arg.text)
		}
		return err
	}}
}

// table is a block with one entry on each line.
func table(word string, key Key, least, most int, form string) directive {
	return directive{word: word, read: func(p *parser, s statement) error {
		lines, err := s.lines(1, false)
		for _, line := range lines {
			if len(line) < least || most > 0 && len(line) > most {
				return line[0].pos.fail("this line of "+word+" has the wrong number of words", "write each on a line of its own, as "+form)
			}
			p.add(key, line[0], texts(line)...)
		}
		return err
	}}
}

// values is a block with one entry for each word.
func values(key Key, skip int) reader {
	return func(p *parser, s statement) error {
		lines, err := s.lines(skip, true)
		for _, t := range slices.Concat(lines...) {
			p.add(key, t, t.text)
		}
		return err
	}
}

// prose takes a text in quotes, or the path of a file that holds it.
func prose(word string, key Key) directive {
	return directive{word: word, read: func(p *parser, s statement) error {
		args, err := s.args(1, 1, `"TEXT", or `+word+" PATH")
		if err == nil && args[0].kind == quoted {
			p.add(key, args[0], args[0].text)
		} else if err == nil {
			p.add(key, args[0], "file", args[0].text)
		}
		return err
	}}
}

// skip passes over what only clawk has.
func skip(words int) reader {
	return func(p *parser, s statement) error {
		name := strings.Join(texts(s.words[:words]), " ")
		p.file.Notices = append(p.file.Notices, msg.Escape(fmt.Sprintf("%s: %s is clawk's, and is skipped", s.words[0].pos, name)))
		return nil
	}
}

func provider(p *parser, s statement) error {
	args, err := s.args(1, 1, "vz")
	if err != nil {
		return err
	}
	if !args[0].is("vz") && !args[0].is("firecracker") {
		return args[0].pos.fail("a provider is vz or firecracker", "write wall NAME instead")
	}
	p.file.Notices = append(p.file.Notices, msg.Escape(fmt.Sprintf("%s: provider %s means wall vm", args[0].pos, args[0].text)))
	return p.addOnce(Wall, s.words[0], args[0], "vm")
}

func isMethod(t token) bool {
	return slices.ContainsFunc([]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}, t.is)
}

// rules reads hosts, addresses after an optional "ip", request rules with their methods, and "source URL".
func rules(key Key) reader {
	return func(p *parser, s statement) error {
		args, err := s.args(1, 0, "HOST...")
		for len(args) > 0 {
			first, size := args[0], 1
			if (first.is("ip") || first.is("source")) && len(args) == 1 {
				return first.pos.fail(first.text+" lacks a value", "write allow ip 10.0.0.0/8, or deny source URL")
			}
			switch {
			case first.is("source") && key == Allow:
				return first.pos.fail("a list from the network can only deny", "write deny source URL, and allow hosts by name")
			case first.is("source"):
				p.add(Source, args[1], args[1].text)
				size = 2
			case first.is("ip"):
				p.add(key, args[1], "ip "+args[1].text)
				size = 2
			case isMethod(first):
				return first.pos.fail("a method comes after its host and path", "write "+s.words[0].text+" api.example.com/v1/** "+first.text)
			default:
				// After a path, any word in capitals is a method, such as PROPFIND.
				other := func(t token) bool {
					return strings.Contains(first.text, "/") && strings.Trim(t.text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == "" && t.text != "IP"
				}
				for size < len(args) && (isMethod(args[size]) || other(args[size])) {
					size++
				}
				p.add(key, first, strings.Join(texts(args[:size]), " "))
			}
			args = args[size:]
		}
		return err
	}
}

func push(p *parser, s statement) error {
	args, err := s.args(2, 0, "HOST/OWNER/REPOSITORY BRANCH...")
	if err == nil {
		p.add(Push, args[0], texts(args)...)
	}
	return err
}

// forwards takes clawk's "reverse PORT" for a host port.
func forwards(p *parser, s statement) error {
	lines, err := s.lines(1, true)
	for _, line := range lines {
		for i := 0; i < len(line); i++ {
			key := Forward
			if line[i].is("reverse") && i+1 < len(line) {
				key, i = HostPort, i+1
			}
			p.add(key, line[i], line[i].text)
		}
	}
	return err
}

func hook(p *parser, s statement) error {
	const next = `write on create ( "COMMAND" ) or on up ( "COMMAND" )`
	if len(s.words) < 2 {
		return s.words[0].pos.fail("on needs an event", next)
	}
	key := OnUp
	switch event := s.words[1]; {
	case event.is("down"), event.is("enter"):
		return skip(2)(p, s)
	case event.is("create"):
		key = OnCreate
	case !event.is("up"):
		return event.pos.fail(fmt.Sprintf("%q is not an event", msg.Clip(event.text)), next)
	}
	lines, err := s.lines(2, true)
	for _, line := range lines {
		// Taken one by one, the words of `npm ci` would run as two commands.
		if len(line) > 1 && slices.ContainsFunc(line, func(t token) bool { return t.kind == word }) {
			return line[0].pos.fail("a command of several words needs quotes", next)
		}
	}
	if err != nil {
		return err
	}
	return values(key, 2)(p, s)
}

// env reads a line of names, or one NAME = VALUE, with or without the spaces.
func env(p *parser, s statement) error {
	lines, err := s.lines(1, true)
	for _, line := range lines {
		sign := slices.IndexFunc(line, func(t token) bool { return t.kind == word && strings.Contains(t.text, "=") })
		if sign < 0 {
			for _, name := range line {
				p.add(Env, name, name.text)
			}
			continue
		}
		before, after, _ := strings.Cut(line[sign].text, "=")
		names, value := texts(line[:sign]), texts(line[sign+1:])
		if before != "" {
			names = append(names, before)
		}
		if after != "" {
			value = append([]string{after}, value...)
		}
		if len(names) != 1 || len(value) > 1 {
			return line[0].pos.fail("a line sets one variable to one word", `write NAME = VALUE, with a value that has spaces in "quotes"`)
		}
		p.add(Env, line[0], names[0], strings.Join(value, ""))
	}
	return err
}
