// Package tomlfile reads the TOML files that people write for roqd and roqctl. It keeps the line of every
// value, so that an error can point at it, and takes time in proportion to the file's size.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/roq-go/roq/internal/units"
)

// MaxDepth is how deeply tables and arrays may be nested.
const MaxDepth = 16

// ErrJSON means that a file begins as JSON does, and no TOML can.
var ErrJSON = errors.New("looks like JSON, and must be TOML")

// Kind is the type of a [Value].
type Kind int

// The kinds of value.
const (
	String Kind = iota
	Bare        // a number, a boolean or a time
	Array
	Table
)

// Value is a part of a file.
type Value struct {
	Kind Kind
	// Key is the value's name in its table, and Line is where that first appears.
	Key  string
	Line int
	// Text is a string's content, or a bare value. A number is in plain decimal digits.
	Text string
	// Items are the elements of an array, or the values of a table in the order of the file.
	Items []*Value
	// HasHeader is set for a table whose name stands in brackets.
	HasHeader bool

	depth int
	byKey map[string]*Value
	// defined is false for a table that only the path to another has brought about.
	defined bool
}

// Read returns the top table of a file of at most limit bytes, whichever byte-order mark it has. An error
// begins with the name, and with the line if it has one.
func Read(name string, file io.Reader, limit int64) (*Value, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), limit+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", name, err)
	case int64(len(data)) > limit:
		return nil, fmt.Errorf("%s is larger than %s, the most that it may be", name, units.FormatSize(limit))
	case bytes.IndexByte(data, 0) >= 0:
		return nil, fmt.Errorf("%s is not text in UTF-8, or in UTF-16 with a byte-order mark: save it as UTF-8", name)
	case !utf8.Valid(data):
		line := 1 + slices.IndexFunc(bytes.Split(data, []byte("\n")), func(line []byte) bool { return !utf8.Valid(line) })
		return nil, fmt.Errorf("%s:%d: this line is not UTF-8, as in a file from an editor that writes Windows-1252: save it as UTF-8", name, line)
	case bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")):
		return nil, fmt.Errorf("%s %w", name, ErrJSON)
	}
	r := reader{line: 1}
	r.parser.Reset(data)
	top, err := r.document()
	if err != nil {
		return nil, fmt.Errorf("%s:%d: %w", name, r.line, err)
	}
	return top, nil
}

// reader builds values from the parser's expressions. The library's decoder would lose their lines.
type reader struct {
	parser unstable.Parser
	// line is that of the byte at offset. Counting on from there keeps a long file from being scanned for each key.
	line, offset int
}

func (r *reader) advanceTo(place unstable.Range) {
	if to := int(place.Offset); to > r.offset {
		r.line += bytes.Count(r.parser.Data()[r.offset:to], []byte("\n"))
		r.offset = to
	}
}

// lineText returns the present line. In quotes, it shows what an editor hides, such as a no-break space.
func (r *reader) lineText() []byte {
	data := r.parser.Data()
	line, _, _ := bytes.Cut(data[bytes.LastIndexByte(data[:r.offset], '\n')+1:], []byte("\n"))
	return bytes.TrimSuffix(line, []byte("\r"))
}

func (r *reader) document() (top *Value, err error) {
	top = &Value{Kind: Table, Line: 1}
	for table := top; err == nil && r.parser.NextExpression(); {
		if expression := r.parser.Expression(); expression.Kind == unstable.KeyValue {
			err = r.keyValue(table, expression)
		} else {
			table, err = r.header(top, expression)
		}
	}
	if syntax, ok := errors.AsType[*unstable.ParserError](r.parser.Error()); ok {
		r.advanceTo(r.parser.Range(syntax.Highlight))
		return nil, r.explain(syntax)
	}
	return top, errors.Join(err, r.parser.Error())
}

// explain words a syntax error at the present offset.
func (r *reader) explain(syntax *unstable.ParserError) error {
	problem, advice := syntax.Message, `write key = "value", with the quotes`
	if char, size := utf8.DecodeRune(r.parser.Data()[r.offset:]); size > 1 { // The parser takes its first byte for a character.
		problem, advice = fmt.Sprintf("unexpected character %#U", char), "take it out, or put it in quotes"
	}
	if bytes.ContainsAny(r.lineText(), "“”„‘’") {
		advice = `write straight quotes (") around a string, not curly ones`
	}
	return fmt.Errorf("toml: %s, in %.60q; %s", problem, r.lineText(), advice)
}

func (r *reader) header(top *Value, node *unstable.Node) (*Value, error) {
	table, _, err := r.define(top, node)
	if err != nil {
		return nil, err
	}
	if node.Kind == unstable.ArrayTable {
		return nil, errors.New("no section here has double brackets: use single ones")
	}
	table.HasHeader = true
	return table, nil
}

func (r *reader) keyValue(table *Value, node *unstable.Node) error {
	v, isNew, err := r.define(table, node)
	switch {
	case err != nil:
		return err
	case !isNew:
		return errTwice(v)
	}
	return r.fill(v, node.Value())
}

// define returns the value that a node's dotted key names below table, and creates what is missing.
func (r *reader) define(table *Value, node *unstable.Node) (v *Value, isNew bool, err error) {
	v = table
	for keys := node.Key(); keys.Next(); {
		r.advanceTo(keys.Node().Raw)
		if v.Kind != Table {
			return nil, false, errTwice(v)
		}
		parent, key := v, string(keys.Node().Data)
		v = parent.byKey[key]
		isNew = v == nil
		if !isNew {
			continue
		}
		v, err = r.addItem(parent)
		if err != nil {
			return nil, false, err
		}
		if parent.byKey == nil {
			parent.byKey = map[string]*Value{}
		}
		v.Key, parent.byKey[key] = key, v
	}
	if v.defined {
		return nil, false, errTwice(v)
	}
	v.defined = true
	return v, isNew, nil
}

func errTwice(first *Value) error {
	return fmt.Errorf("%.140q is given at line %d already; keep one", first.Key, first.Line)
}

func (r *reader) addItem(parent *Value) (*Value, error) {
	if parent.depth >= MaxDepth {
		return nil, fmt.Errorf("tables and arrays may be nested only %d deep", MaxDepth)
	}
	item := &Value{Kind: Table, Line: r.line, depth: parent.depth + 1}
	parent.Items = append(parent.Items, item)
	return item, nil
}

func (r *reader) fill(v *Value, node *unstable.Node) error {
	switch node.Kind {
	case unstable.String:
		v.Kind, v.Text = String, string(node.Data)
	case unstable.InlineTable:
		for pairs := node.Children(); pairs.Next(); {
			if err := r.keyValue(v, pairs.Node()); err != nil {
				return err
			}
		}
	case unstable.Array:
		v.Kind = Array
		for elements := node.Children(); elements.Next(); {
			item, err := r.addItem(v)
			if err == nil {
				err = r.fill(item, elements.Node())
			}
			if err != nil {
				return err
			}
		}
	default:
		v.Kind, v.Text = Bare, plainNumber(string(node.Data))
	}
	return nil
}

// plainNumber rewrites numbers such as 1_000, 0x10 and 1e6, and returns other text as it is.
func plainNumber(text string) string {
	if n, err := strconv.ParseInt(text, 0, 64); err == nil {
		return strconv.FormatInt(n, 10)
	}
	if x, err := strconv.ParseFloat(text, 64); err == nil {
		return strconv.FormatFloat(x, 'f', -1, 64)
	}
	return text
}
