package git

import (
	"slices"
	"strings"
)

const (
	// maxConfigSize bounds a config file or an ignore file.
	maxConfigSize = 4 << 20
	// maxConfigSection bounds the length of a section header, because every key in the section repeats it.
	maxConfigSection = 1024
)

// A Setting is one variable in git's config. Key is spelled as git prints it: in lower case, except for the subsection.
type Setting struct{ Key, Value string }

// splitConfigKey returns the parts of a key. The subsection keeps its leading dot, so that an empty subsection differs
// from none.
func splitConfigKey(key string) (section, subsection, name string) {
	first, last := strings.IndexByte(key, '.'), strings.LastIndexByte(key, '.')
	if first < 0 {
		return "", "", key
	}
	return key[:first], key[first:last], key[last+1:]
}

// LastValue returns the effective value of a key, which is the last one, or "" if the key is not set.
func LastValue(settings []Setting, key string) string {
	for _, s := range slices.Backward(settings) {
		if s.Key == key {
			return s.Value
		}
	}
	return ""
}

// ParseConfig parses the syntax of git-config(1). It does not follow includes. A name without a value gets the value
// "true". It skips a malformed line, at which git itself would refuse to run.
func ParseConfig(src string) []Setting {
	var settings []Setting
	for _, item := range scanConfig(src) {
		if item.name != "" {
			settings = append(settings, Setting{item.section + "." + item.name, item.value})
		}
	}
	return settings
}

// A configItem is a setting, or a section header if name is empty. Its text is src[start:end].
type configItem struct {
	section, name, value string
	start, end           int
}

// scanConfig returns the items of a config file. A setting extends to the end of its line, and a header to its closing
// bracket.
func scanConfig(src string) []configItem {
	var items []configItem
	section := ""
	// The file must be read exactly as git reads it, and git skips a UTF-8 byte order mark but decodes nothing.
	rest := strings.TrimPrefix(src, "\ufeff")
	for {
		rest = strings.TrimLeft(rest, " \t\r\n")
		if rest == "" {
			return items
		}
		start := len(src) - len(rest)
		if rest[0] == '[' {
			section, rest = cutConfigSection(rest[1:])
			section = section[:min(len(section), maxConfigSection)]
			items = append(items, configItem{section: section, start: start, end: len(src) - len(rest)})
			continue
		}
		name, after := cutConfigName(rest, "-")
		after, hasValue := strings.CutPrefix(strings.TrimLeft(after, " \t"), "=")
		value := "true"
		if name != "" && hasValue {
			value, rest = cutConfigValue(after)
		} else {
			_, rest, _ = strings.Cut(after, "\n")
		}
		if name != "" {
			items = append(items, configItem{section, name, value, start, len(src) - len(rest)})
		}
	}
}

// cutConfigName splits off the leading ASCII letters, digits and given punctuation, and returns them in lower case.
func cutConfigName(src, punctuation string) (name, rest string) {
	rest = strings.TrimLeftFunc(src, func(r rune) bool {
		return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune(punctuation, r)
	})
	return strings.ToLower(src[:len(src)-len(rest)]), rest
}

// cutConfigSection parses a section header. src starts just after the opening bracket.
func cutConfigSection(src string) (section, rest string) {
	section, rest = cutConfigName(src, "-.")
	rest, quoted := strings.CutPrefix(strings.TrimLeft(rest, " \t\r"), `"`)
	if quoted {
		var sub []byte
		for ; rest != "" && rest[0] != '"' && rest[0] != '\n'; rest = rest[1:] {
			if rest[0] == '\\' && len(rest) > 1 && rest[1] != '\n' {
				rest = rest[1:]
			}
			sub = append(sub, rest[0])
		}
		section, rest = section+"."+string(sub), strings.TrimPrefix(rest, `"`)
	}
	return section, strings.TrimPrefix(rest, "]")
}

// cutConfigValue parses the value that follows an equals sign. rest begins on the next line.
func cutConfigValue(src string) (value, rest string) {
	var out []byte
	quoted := false
	end := 0 // This is the length of out without trailing space.
scan:
	for ; src != "" && src[0] != '\n' && !strings.HasPrefix(src, "\r\n"); src = src[1:] {
		switch c := src[0]; {
		case !quoted && (c == '#' || c == ';'):
			break scan
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case strings.HasPrefix(src, "\\\r\n"):
			src = src[2:]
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
	_, rest, _ = strings.Cut(src, "\n")
	return value, rest
}

// FormatConfig formats settings so that git reads them back unchanged. It leaves out any key that a config file cannot
// express.
func FormatConfig(settings []Setting) string {
	var out strings.Builder
	last := ""
	for _, setting := range settings {
		if !isConfigKey(setting.Key) {
			continue
		}
		section, subsection, name := splitConfigKey(setting.Key)
		if section+subsection != last {
			last = section + subsection
			out.WriteString(formatConfigHeader(section, subsection))
		}
		out.WriteString(formatConfigLine(name, setting.Value))
	}
	return out.String()
}

// isConfigKey reports whether a key survives being written to a file and read back by git. Git ends a key at a NUL.
func isConfigKey(key string) bool {
	section, subsection, name := splitConfigKey(key)
	_, afterSection := cutConfigName(section, "-")
	_, afterName := cutConfigName(name, "-")
	validSection := section != "" && afterSection == ""
	validName := name != "" && afterName == "" && name[0] > '9' // A name starts with a letter.
	validSubsection := !strings.ContainsAny(subsection, "\n\x00")
	return validSection && validName && validSubsection && len(section)+len(subsection) < maxConfigSection
}

func formatConfigHeader(section, subsection string) string {
	if subsection == "" {
		return "[" + section + "]\n"
	}
	return "[" + section + " " + quoteConfig(subsection[1:]) + "]\n"
}

func formatConfigLine(name, value string) string {
	if strings.ContainsAny(value, "\"\\#;\t\r\n") || strings.Trim(value, " ") != value {
		value = quoteConfig(value)
	}
	return "\t" + name + " = " + value + "\n"
}

// quoteConfig puts s in double quotes, and escapes newlines, quotes and backslashes.
func quoteConfig(s string) string {
	quoted := []byte{'"'}
	for _, c := range []byte(s) {
		if i := strings.IndexByte("\n\"\\", c); i >= 0 {
			quoted = append(quoted, '\\', `n"\`[i])
		} else {
			quoted = append(quoted, c)
		}
	}
	return string(append(quoted, '"'))
}

// EditConfig returns src with key set to exactly these values. With no values, the key is removed. key is spelled as in
// a Setting. The rest of the text is kept, except for the header of a section that becomes empty.
func EditConfig(src, key string, values []string) string {
	if !isConfigKey(key) {
		return src
	}
	section, subsection, name := splitConfigKey(key)
	var formatted strings.Builder
	for _, value := range values {
		formatted.WriteString(formatConfigLine(name, value))
	}
	lines := formatted.String()

	// The new values replace the last old value. If there is none, they go at the end of the section.
	items := scanConfig(src)
	lastValue, lastInSection := -1, -1
	for i, item := range items {
		if item.section == section+subsection {
			lastInSection = i
			if item.name == name {
				lastValue = i
			}
		}
	}
	switch {
	case lastValue >= 0: // The loop below replaces the old values.
	case lines == "":
		return src
	case lastInSection >= 0:
		end := items[lastInSection].end
		return endConfigLine(src[:end]) + lines + strings.TrimPrefix(src[end:], "\n")
	default:
		return endConfigLine(src) + formatConfigHeader(section, subsection) + lines
	}

	var out strings.Builder
	copied := 0
	for i, item := range items {
		if item.section != section+subsection {
			continue
		}
		emptied := item.name == "" && lines == "" && sectionHasOnly(items[i+1:], name)
		if item.name != name && !emptied {
			continue
		}
		out.WriteString(strings.TrimRight(src[copied:item.start], " \t"))
		copied = item.end
		if out.Len() > 0 && !strings.HasSuffix(out.String(), "\n") {
			out.WriteByte('\n') // The item shared its line with a header.
		}
		if emptied && strings.HasPrefix(src[copied:], "\n") {
			copied++
		}
		if i == lastValue {
			out.WriteString(lines)
		}
	}
	return out.String() + src[copied:]
}

// sectionHasOnly reports whether there is at least one item before the next header, and all such items are settings with
// this name.
func sectionHasOnly(items []configItem, name string) bool {
	for i, item := range items {
		if item.name != name {
			return i > 0 && item.name == ""
		}
	}
	return len(items) > 0
}

// endConfigLine adds newlines to src as needed, so that appended text starts a new line and does not continue a value.
func endConfigLine(src string) string {
	if src != "" && !strings.HasSuffix(src, "\n") {
		src += "\n"
	}
	if strings.HasSuffix(src, "\\\n") || strings.HasSuffix(src, "\\\r\n") {
		src += "\n"
	}
	return src
}

// isIncludeKey reports whether a key is include.path or includeIf.*.path.
func isIncludeKey(key string) bool {
	section, _, name := splitConfigKey(key)
	return name == "path" && (section == "include" || section == "includeif")
}

func isTrue(value string) bool {
	return hasWord(" true yes on 1 ", strings.ToLower(value))
}

func isBoolean(value string) bool {
	return hasWord(" true yes on 1 false no off 0 ", strings.ToLower(value))
}
