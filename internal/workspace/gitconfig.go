package workspace

import (
	"slices"
	"strings"
)

// A setting is one line of git's config. In its key, only the subsection keeps its case.
type setting struct{ key, value string }

func (s setting) isInclude() bool { return s.key == "include.path" || s.isConditional() }

func (s setting) isConditional() bool {
	return strings.HasPrefix(s.key, "includeif.") && strings.HasSuffix(s.key, ".path")
}

func lastValue(settings []setting, key string) string {
	for _, s := range slices.Backward(settings) {
		if s.key == key {
			return s.value
		}
	}
	return ""
}

// maxSection bounds a section's header, which every key in the section repeats.
const maxSection = 1024

// parseConfig reads the syntax of git-config(1). It passes over a bad line, at which git would refuse to run.
func parseConfig(src string) (settings []setting) {
	src = strings.ReplaceAll(strings.TrimPrefix(src, "\ufeff"), "\r\n", "\n")
	section := ""
	for {
		if src = strings.TrimLeft(src, " \t\r\n"); src == "" {
			return settings
		}
		if src[0] == '[' {
			section, src = cutSection(src[1:])
			section = section[:min(len(section), maxSection)]
			continue
		}
		name, rest := cutName(src, "-")
		rest = strings.TrimLeft(rest, " \t")
		value := "true"
		if name != "" && strings.HasPrefix(rest, "=") {
			value, src = cutValue(rest[1:])
		} else {
			_, src, _ = strings.Cut(rest, "\n")
		}
		if name != "" {
			settings = append(settings, setting{section + "." + name, value})
		}
	}
}

func cutName(src, punctuation string) (name, rest string) {
	rest = strings.TrimLeftFunc(src, func(r rune) bool {
		return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune(punctuation, r)
	})
	return strings.ToLower(src[:len(src)-len(rest)]), rest
}

func cutSection(src string) (section, rest string) {
	section, rest = cutName(src, "-.")
	rest, quoted := strings.CutPrefix(strings.TrimLeft(rest, " \t\r"), `"`)
	if quoted {
		var sub []byte
		for ; rest != "" && rest[0] != '"' && rest[0] != '\n'; rest = rest[1:] {
			if rest[0] == '\\' && len(rest) > 1 {
				rest = rest[1:]
			}
			sub = append(sub, rest[0])
		}
		section, rest = section+"."+string(sub), strings.TrimPrefix(rest, `"`)
	}
	return section, strings.TrimPrefix(rest, "]")
}

func cutValue(src string) (value, rest string) {
	var out []byte
	quoted, end := false, 0 // end leaves out trailing space
	for ; src != "" && src[0] != '\n'; src = src[1:] {
		switch c := src[0]; {
		case !quoted && (c == '#' || c == ';'):
			_, rest, _ = strings.Cut(src, "\n")
			value, _, _ = strings.Cut(string(out[:end]), "\x00")
			return value, rest
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c == '\\' && len(src) > 1:
			src = src[1:]
			if i := strings.IndexByte(`ntb"\`, src[0]); i >= 0 {
				out = append(out, "\n\t\b\"\\"[i])
			}
		case c != '\\':
			out = append(out, c)
		}
		end = len(out)
	}
	value, _, _ = strings.Cut(string(out[:end]), "\x00")
	return value, src
}

// formatConfig writes settings so that git reads them back unchanged. No key may hold a newline.
func formatConfig(settings []setting) string {
	var b strings.Builder
	quote := func(s string) {
		b.WriteByte('"')
		for _, c := range []byte(s) {
			if i := strings.IndexByte("\n\"\\", c); i >= 0 {
				b.WriteByte('\\')
				c = `n"\`[i]
			}
			b.WriteByte(c)
		}
		b.WriteByte('"')
	}
	last := ""
	for _, s := range settings {
		dot := strings.LastIndexByte(s.key, '.')
		if header := s.key[:dot]; header != last {
			last = header
			section, sub, ok := strings.Cut(header, ".")
			b.WriteString("[" + section)
			if ok {
				b.WriteByte(' ')
				quote(sub)
			}
			b.WriteString("]\n")
		}
		b.WriteString("\t" + s.key[dot+1:] + " = ")
		quote(s.value)
		b.WriteByte('\n')
	}
	return b.String()
}
