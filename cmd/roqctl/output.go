package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// errOutputClosed means that the reader of stdout has closed it, as head does. That is not a failure.
var errOutputClosed = errors.New("stdout is closed")

func outputError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EPIPE):
		return errOutputClosed
	}
	return fmt.Errorf("cannot write the output: %w", err)
}

// print writes value as one line of JSON under --json, and text otherwise.
func (a *app) print(value any, text string) error {
	if a.json {
		return outputError(a.jsonEncoder(a.stdout).Encode(value))
	}
	if a.escaping {
		text = escapeLines(text)
	}
	return a.write(text)
}

// write writes to stdout without escaping.
func (a *app) write(text string) error {
	_, err := io.WriteString(a.stdout, text)
	return outputError(err)
}

// printBytes is like [app.print], for data that a program may read back. Only a terminal gets a line feed added.
func (a *app) printBytes(value any, data []byte) error {
	text := string(data)
	if a.escaping && text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return a.print(value, text)
}

func (a *app) jsonEncoder(w io.Writer) *json.Encoder {
	if a.escaping {
		w = terminalJSON{w}
	}
	enc := json.NewEncoder(w)
	enc.SetEscapeHTML(false)
	return enc
}

// table holds rows of cells, printed in aligned columns.
type table [][]string

// add appends a row, with each cell in its default format.
func (t *table) add(cells ...any) {
	*t = append(*t, textsOf(cells, func(cell any) string { return fmt.Sprint(cell) }))
}

// deleteColumn takes out the column with this heading in the first row.
func (t table) deleteColumn(heading string) {
	column := slices.Index(t[0], heading)
	for i := range t {
		t[i] = slices.Delete(t[i], column, column+1)
	}
}

func (t table) String() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range t {
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // Writing to a Builder cannot fail.
	}
	_ = w.Flush() // Writing to a Builder cannot fail.
	return text.String()
}

func (t table) lines() []string { return strings.Split(strings.TrimSuffix(t.String(), "\n"), "\n") }

// humanCount is exact below 10,000, and has three digits and a unit from there on.
func humanCount(n int64) string {
	if n < 10_000 {
		return strconv.FormatInt(n, 10)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(float64(n), 'e', 2, 64), 64) // FormatFloat writes a valid number.
	value, unit := humanize.ComputeSI(rounded)
	return strconv.FormatFloat(value, 'g', 3, 64) + unit
}

func humanBytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
