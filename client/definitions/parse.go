package definitions

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/tomlfile"
)

// MaxFileSize is the most bytes that [Parse] reads.
const MaxFileSize = 8 << 20

// Parse reads a file of definitions, and checks all that needs no cluster. Its error has a line for each
// problem, which begins with "name:line:".
func Parse(name string, file io.Reader) (*File, error) {
	top, err := tomlfile.Read(name, file, MaxFileSize)
	if errors.Is(err, tomlfile.ErrJSON) {
		return nil, fmt.Errorf("%w: 'roqctl dump' prints that without --json", err)
	}
	if err != nil {
		return nil, err
	}
	p := parser{file: newFile(name)}
	for _, v := range top.Items {
		switch v.Key {
		case "queue":
			p.eachNamed(v, []string{v.Key}, p.queue)
		case "user":
			p.eachNamed(v, []string{v.Key}, p.user)
		default:
			p.addf(v.Line, "unknown key %.80q: the file has only the sections [queue.NAME], [queue.NAME.scale], [queue.NAME.group.NAME] and [user.NAME]", v.Key)
		}
	}
	if err := p.err(name); err != nil {
		return nil, err
	}
	return p.file, nil
}

type parser struct {
	file *File
	problems
}

// eachNamed calls read for each section in the table at path, which holds nothing else.
func (p *parser) eachNamed(table *tomlfile.Value, path []string, read func(*tomlfile.Value)) {
	example := headerOf(append(path, "NAME")...)
	if table.Kind != tomlfile.Table {
		p.addf(table.Line, "%s takes no value: write a section %s", table.Key, example)
		return
	}
	for _, v := range table.Items {
		if v.Kind != tomlfile.Table {
			p.addf(v.Line, "%.80q is in no section with a name: write %s above it", v.Key, example)
			continue
		}
		read(v)
	}
}

func (p *parser) check(line int, err error) {
	if err != nil {
		p.addf(line, "%v", err)
	}
}

func (p *parser) queue(table *tomlfile.Value) {
	p.check(table.Line, bsonproto.CheckQueueName(table.Key))
	q := newQueue(table.Key)
	q.line = table.Line
	for _, v := range table.Items {
		switch {
		case v.Key == "group":
			p.eachNamed(v, append(q.path(), v.Key), func(group *tomlfile.Value) { q.groups[group.Key] = p.group(q.queue, group) })
		case v.Key != "scale":
			p.setting(q.section, v)
		case v.Kind != tomlfile.Table:
			p.addf(v.Line, "scale takes no value: write a section %s", q.scale.header())
		default:
			q.scale = p.section(q.scale, v)
		}
	}
	p.file.queues[q.queue] = q
}

var errNoName = errors.New("the name is empty")

func (p *parser) group(queue string, table *tomlfile.Value) section {
	if table.Key == "" {
		p.check(table.Line, errNoName)
	}
	p.check(table.Line, checkGroup(client.Group{Name: table.Key}))
	return p.section(newSection(KindGroup, queue, table.Key), table)
}

func (p *parser) user(table *tomlfile.Value) {
	p.check(table.Line, checkUser(table.Key, client.Rights{Observe: []string{"*"}}))
	p.file.users[table.Key] = p.section(newSection(KindUser, "", table.Key), table)
}

func (p *parser) section(s section, table *tomlfile.Value) section {
	s.line = table.Line
	for _, v := range table.Items {
		p.setting(s, v)
	}
	return s
}

func (p *parser) setting(s section, v *tomlfile.Value) {
	f := findField(s.kind, v.Name())
	if f == nil {
		p.addf(v.Line, "unknown key %.80q in %.300s; %s", v.Key, s.header(), hint(s, v))
		return
	}
	if first, twice := s.settings[f]; twice {
		p.addf(v.Line, "%s is given at line %d already; keep one", f.name, first.line)
		return
	}
	value, err := f.read(v)
	if err != nil {
		p.addf(v.Line, "bad value for %s: %v", f.name, err)
	}
	s.settings[f] = setting{value, v.Line}
}

func findField(kind Kind, name string) *field {
	if i := slices.IndexFunc(fields[kind], func(f *field) bool { return f.name == name }); i >= 0 {
		return fields[kind][i]
	}
	return nil
}

// hint says what an unknown key may have been meant to be.
func hint(s section, v *tomlfile.Value) string {
	for _, kind := range []Kind{KindQueue, KindScale, KindGroup, KindUser} {
		if findField(kind, v.Name()) != nil && v.Kind != tomlfile.Table {
			return "it belongs in " + newSection(kind, cmp.Or(s.queue, "NAME"), "NAME").header()
		}
	}
	if s.kind == KindUser && slices.Contains([]string{"secret", "password", "curve-key"}, v.Name()) {
		return "the file holds no credentials: 'roqctl user rotate' changes them"
	}
	if v.Kind != tomlfile.Table || s.kind == KindScale {
		return fmt.Sprintf("the nearest valid key is %q", tomlfile.Nearest(convert(fields[s.kind], func(f *field) string { return f.name }), v.Name()))
	}
	path := s.path()
	path[len(path)-1] += "." + v.Key
	dotted := fmt.Sprintf("a name with a dot needs quotes, as in %.300s", headerOf(path...))
	if s.kind == KindQueue {
		return fmt.Sprintf("below a queue are the sections %q and %q, and %s", "scale", "group", dotted)
	}
	return dotted
}
