package pkgsources

import (
	"os"
	"path/filepath"
	"strings"
)

func (m machine) aptSources() (sources []string) {
	dir := filepath.Join(m.root, "etc/apt")
	uris := aptLines(m.read(dir + "/sources.list"))
	entries, _ := os.ReadDir(dir + "/sources.list.d")
	for _, entry := range entries {
		switch path := dir + "/sources.list.d/" + entry.Name(); filepath.Ext(path) {
		case ".list":
			uris = append(uris, aptLines(m.read(path))...)
		case ".sources":
			uris = append(uris, aptStanzas(m.read(path))...)
		}
	}
	for _, uri := range uris {
		path, ok := strings.CutPrefix(uri, "mirror+file:")
		if !ok {
			sources = append(sources, public(uri))
			continue
		}
		for line := range strings.Lines(m.read(filepath.Join(m.root, path))) {
			if words := strings.Fields(line); len(words) > 0 && words[0][0] != '#' {
				sources = append(sources, public(words[0]))
			}
		}
	}
	return sources
}

// aptLines reads lines of the form "deb [OPTIONS] URI SUITE...".
func aptLines(text string) (uris []string) {
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) < 2 || words[0] != "deb" && words[0] != "deb-src" {
			continue
		}
		if words = words[1:]; words[0][0] == '[' {
			_, rest, _ := strings.Cut(line, "]")
			words = strings.Fields(rest)
		}
		if len(words) > 0 {
			uris = append(uris, words[0])
		}
	}
	return uris
}

// aptStanzas reads the deb822 form: "Field: value" lines, continued by indenting, with a blank line between sources.
func aptStanzas(text string) (uris []string) {
	fields, name := map[string]string{}, ""
	for line := range strings.Lines(text + "\n\n") {
		switch {
		case line[0] == '#':
		case strings.TrimSpace(line) == "":
			if enabled := strings.ToLower(strings.TrimSpace(fields["enabled"])); enabled != "no" && enabled != "false" {
				uris = append(uris, strings.Fields(fields["uris"])...)
			}
			clear(fields)
		case line[0] == ' ' || line[0] == '\t':
			fields[name] += line
		default:
			key, value, _ := strings.Cut(line, ":")
			name = strings.ToLower(key)
			fields[name] = value
		}
	}
	return uris
}
