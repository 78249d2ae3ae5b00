package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

const (
	// enterScreen switches to the alternate screen, and turns the cursor and line wrap off.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	cursorHome  = "\x1b[H"
	eraseLine   = "\x1b[2K"
)

// terminalOf returns the descriptor of a standard stream, and whether it is a terminal.
func terminalOf(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

func isTerminal(stream any) bool {
	_, ok := terminalOf(stream)
	return ok
}

// statusLine returns a function that redraws one line of out, if that is a terminal.
func statusLine(out io.Writer) func(line string) {
	visible, drawn := isTerminal(out), ""
	return func(line string) {
		if visible && line != drawn {
			drawn = line
			_, _ = io.WriteString(out, "\r"+eraseLine+line) // A line that cannot be drawn must not stop the work.
		}
	}
}

// isControl reports whether a terminal would obey r, or reorder the text around it, instead of showing it.
func isControl(r rune) bool {
	return unicode.IsControl(r) || r >= utf8.RuneSelf && unicode.Is(unicode.Bidi_Control, r)
}

// escape makes text safe to show on one line of a terminal.
func escape(text string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == '\n':
			safe.WriteString(`\n`)
		case r == '\r':
			safe.WriteString(`\r`)
		case r == '\t':
			safe.WriteString(`\t`)
		case size == 1 && (r == utf8.RuneError || isControl(r)):
			fmt.Fprintf(&safe, `\x%02x`, text[0])
		case isControl(r):
			fmt.Fprintf(&safe, `\u%04x`, r)
		default:
			safe.WriteString(text[:size])
		}
		text = text[size:]
	}
	return safe.String()
}

// escapeLines is like [escape], for text whose line breaks are roqctl's own.
func escapeLines(text string) string {
	return strings.Join(textsOf(strings.Split(text, "\n"), escape), "\n")
}

// terminalJSON escapes what encoding/json lets through, such as DEL and C1, in a way that keeps
// the value. An Encoder writes whole values, so no character is split.
type terminalJSON struct{ out io.Writer }

func (t terminalJSON) Write(encoded []byte) (int, error) {
	safe := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r != '\n' && isControl(r) {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		} else {
			safe = utf8.AppendRune(safe, r)
		}
	}
	if _, err := t.out.Write(safe); err != nil {
		return 0, err
	}
	return len(encoded), nil
}
