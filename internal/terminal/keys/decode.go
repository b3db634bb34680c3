package keys

import (
	"strconv"
	"strings"
)

// These are the bits of a key's modifiers. A terminal sends their sum plus one.
const (
	shift, control = 1, 4
	// locks are Caps Lock and Num Lock, which kitty's keyboard protocol reports too.
	locks = 64 | 128
)

// keyOfByte names a key that a terminal sends as one byte.
func keyOfByte(b byte) Key {
	if b < ' ' {
		return keyOf(int(b)+'@', control)
	}
	return keyOf(int(b), 0)
}

// keyOf names the key that has the given character and modifiers.
func keyOf(char, modifiers int) Key {
	switch modifiers &^ locks {
	case 0:
		if char == escape {
			return Escape
		}
		if char >= ' ' && char <= '~' {
			return Key(rune(char))
		}
	case control | shift:
		if char == '^' || char == '6' {
			return Menu
		}
	case control:
		switch char {
		case '^', '6':
			return Menu
		case '\\':
			return Detach
		case 'v', 'V':
			return Paste
		case 'c', 'C':
			return Interrupt
		}
	}
	return ""
}

func arrow(final byte) Key {
	switch final {
	case 'A':
		return Up
	case 'B':
		return Down
	}
	return ""
}

// decode classifies the sequence that consists of ESC [, the parameters and the final byte. Whatever does not have the
// form of a key is taken for a reply.
func decode(parameters string, final byte) (Kind, Key) {
	const released, otherKeys = 3, 27
	// number returns a part of a parameter, or 0 if it is left out.
	number := func(parameter, part int) int {
		n, _ := strconv.Atoi(field(field(parameters, ";", parameter), ":", part))
		return n
	}
	modifiers := max(number(1, 0)-1, 0)
	switch {
	case final == 'm' && isButton(field(parameters, ";", 0)):
		return Click, ""
	case strings.Trim(parameters, "0123456789;:") != "":
		return Other, ""
	case final == 'R':
		return Position, ""
	case !strings.ContainsRune("ABCDFHPQSZu~", rune(final)), number(1, 1) == released:
		return Other, ""
	case final == 'u' && isModifier(number(0, 0)):
		return Other, ""
	case final == 'u' && number(0, 0) > '~' && number(0, 2) != 0:
		// On a layout that is not Latin, kitty's keyboard protocol also names the key of the standard layout.
		return Press, keyOf(number(0, 2), modifiers)
	case final == 'u':
		return Press, keyOf(number(0, 0), modifiers)
	case final == '~' && number(0, 0) == otherKeys: // This is xterm's modifyOtherKeys.
		return Press, keyOf(number(2, 0), modifiers)
	}
	return Press, arrow(final)
}

// isButton reports whether the first parameter of a mouse report names a button. Some terminals report a movement, or a
// turn of the wheel, in the form of a release.
func isButton(parameter string) bool {
	const modifierBits, rightButton = 4 | 8 | 16, 2
	code, found := strings.CutPrefix(parameter, "<")
	button, err := strconv.ParseUint(code, 10, 16)
	return found && err == nil && button&^modifierBits <= rightButton
}

// isModifier reports whether a code of kitty's keyboard protocol is that of a key such as Alt or Caps Lock. The user
// presses those to switch windows or to copy, and not for the program.
func isModifier(code int) bool {
	const capsLock, numLock, leftShift, level5Shift = 57358, 57360, 57441, 57454
	return code >= capsLock && code <= numLock || code >= leftShift && code <= level5Shift
}

// field returns the part of text with the given index, or "".
func field(text, separator string, index int) string {
	if parts := strings.Split(text, separator); index < len(parts) {
		return parts[index]
	}
	return ""
}
