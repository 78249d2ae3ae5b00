package auth_test

import (
	"bytes"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// attempt is one thing to try. It returns nil if it was served as it should be.
type attempt struct {
	name string
	rule rule
	try  func(*testing.T, person) error
}

func TestEveryPortAndCommandKeepsItsRule(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Secure: true}, func(t *testing.T, c *testkit.Cluster) { tryEverything(t, newWorld(t, c)) })
}

func tryEverything(t *testing.T, w *world) {
	people := w.people(t)
	for name, p := range people {
		if p.isHost {
			continue // Some commands of a host take over their connection.
		}
		p.open = map[string]*zmtp.Conn{}
		people[name] = p
		defer func() {
			for _, c := range p.open {
				c.Close()
			}
		}()
	}
	for _, a := range slices.Concat(w.portAttempts(), w.commandAttempts(), w.serviceAttempts(), w.textAttempts()) {
		for name, p := range people {
			if strings.HasSuffix(a.name, "CURVE") && p.CurveSecretKey == "" {
				continue
			}
			switch err := a.try(t, p); {
			case p.meets(a.rule) && err != nil:
				t.Errorf("%s: %s should be served, and got: %v", a.name, name, err)
			case !p.meets(a.rule) && !errors.Is(err, bsonproto.ErrRefused):
				t.Errorf("%s: %s should be refused, and got: %v", a.name, name, err)
			}
		}
	}
	for name, p := range people {
		if p.meets(anyUser) {
			w.tryFactory(t, name, p)
		}
	}
	for _, line := range []string{
		`msg="refused a command".* user=publish-all command="create queue" target=orders-absent`,
		`msg="admin change".* user=admin-orders command="add exchange" target=orders-absent outcome=done`,
		`msg="refused a request to the Monitor".*the user publish-orders lacks the right to subscribe`,
		`msg="refused a command".* user=admin-billing command="look up" target=orders`,
	} {
		logHas(t, w.Node(0), line)
	}
}

func (w *world) tryFactory(t *testing.T, name string, p person) {
	conns := map[string]*zmtp.Conn{}
	for _, port := range []string{"lookup", "host"} {
		c, err := p.dialer.Dial(t.Context(), w.addr(port), zmtp.Req)
		must(t, err)
		defer c.Close()
		conns[port] = c
	}
	for _, row := range factoryRows() {
		reply, err := roundTrip(conns[row.port], []byte(row.request))
		must(t, err)
		if served := string(reply) != row.refused; served != p.meets(row.rule) || served && !strings.Contains(string(reply), row.served) {
			t.Errorf("%s on %s: %s got %q", row.request, row.port, name, reply)
		}
	}

	must(t, conns["lookup"].Send(nil, []byte("2,someone")))
	frames, err := conns["lookup"].Receive(wire.MaxDocument)
	must(t, err)
	if listing := bytes.Join(frames, nil); bytes.Contains(listing, []byte(orders)) != p.meets(anyRight) {
		t.Errorf("%s got the listing %q", name, listing)
	}
}

func (w *world) portAttempts() (all []attempt) {
	for _, row := range w.portRows() {
		all = append(all, attempt{row.name + " port", row.rule, func(t *testing.T, p person) error {
			c, err := p.dialer.Dial(t.Context(), row.addr, row.as)
			if err == nil {
				c.Close()
			}
			return err
		}}, attempt{row.name + " port with CURVE", row.rule, func(t *testing.T, p person) error {
			return p.knockWithCurve(t, row.addr, row.as)
		}})
	}
	return all
}

func (w *world) commandAttempts() (all []attempt) {
	for _, row := range commandRows() {
		request := doc{"CMD": row.cmd}
		maps.Copy(request, row.request)
		for port := range strings.FieldsSeq(row.ports) {
			all = append(all, attempt{fmt.Sprint(row.cmd, " on ", port), row.rule, func(t *testing.T, p person) error {
				err := p.command(t.Context(), w.addr(port), bsonproto.Marshal(request))
				switch {
				case row.fails == "" || errors.Is(err, bsonproto.ErrRefused):
					return err
				case err == nil || !strings.Contains(err.Error(), row.fails):
					return fmt.Errorf("want a failure with %q, got %w", row.fails, err)
				}
				return nil
			}})
		}
	}
	return all
}

// notKeyed has what an ordinary queue's Exchange tells those whose rights let them reach it.
var notKeyed = map[wire.Service]string{wire.Last: "keeps no last values", wire.Handover: "is not keyed", wire.Unfinished: "another group"}

func (w *world) serviceAttempts() (all []attempt) {
	for _, row := range serviceRows() {
		hello := wire.Hello{
			Service: row.service, Action: row.action, Queue: w.orders.ID, Epoch: w.orders.Exchanges[0].Epoch,
			Group: "packers", Next: 1,
		}
		if row.service == wire.Import || row.service == wire.Claim {
			hello.Upload = &export.Upload{Queue: orders, Cut: export.Cut{Base: 1, Last: 1, StateBytes: 1}}
		}
		all = append(all, attempt{fmt.Sprint("service ", row.service, row.action), row.rule, func(t *testing.T, p person) error {
			hello.Client = ident.New()
			if hello.Upload != nil {
				hello.Queue = ident.New()
			}
			c, _, err := wire.Open(t.Context(), p.dialer, w.Node(0).Name(), hello)
			if err == nil {
				c.Close()
			}
			if row.service == wire.Claim && bsonproto.ReasonOf(err) == bsonproto.ReasonConflict { // Nothing is staged.
				return nil
			}
			if answer, ok := notKeyed[row.service]; ok && strings.Contains(fmt.Sprint(err), answer) {
				return nil
			}
			return err
		}})
	}
	return all
}

func (w *world) textAttempts() []attempt {
	all := []attempt{{"text 2000", anyRight, func(t *testing.T, p person) error {
		return p.command(t.Context(), w.addr("lookup"), []byte("2000,"+orders))
	}}, {"publishing on the gateway", "publish", func(t *testing.T, p person) error {
		reply, err := p.ask(t.Context(), w.Node(0).GatewayAddr(), zmtp.Req, []byte(orders+"/key"), []byte("payload"))
		if err == nil && string(reply) != "0" {
			return bsonproto.ErrRefused
		}
		return err
	}}}
	for _, row := range w.textRows() {
		all = append(all, attempt{"text " + row.request, row.rule, func(t *testing.T, p person) error {
			reply, err := p.ask(t.Context(), row.addr, zmtp.Req, []byte(row.request))
			if err == nil && len(reply) == 0 {
				return bsonproto.ErrRefused
			}
			return err
		}})
	}
	return all
}

// A row for a command that the GCM lacks fails the test above, and so does one for a service without
// a rule, which is closed to users.
func TestEveryCommandAndServiceHasARow(t *testing.T) {
	t.Parallel()
	rows := map[string]bool{}
	for _, row := range commandRows() {
		rows[fmt.Sprint(row.cmd)] = true
	}
	for _, row := range serviceRows() {
		rows[fmt.Sprintf("%q", row.service)] = true
	}
	for _, row := range factoryRows() {
		cmd, _, _ := strings.Cut(row.request, ",")
		rows[cmd] = true
	}
	broadcasts := []string{"20", "21", "22", "23", "31", "1500"} // which nobody can send to a GCM
	declared := constantsOf(t, "Command", "Service")
	for value, name := range declared {
		if !rows[value] && !slices.Contains(broadcasts, value) {
			t.Errorf("%s (%s) needs a row in rules_test.go", name, value)
		}
	}
	for value := range rows {
		if declared[value] == "" {
			t.Errorf("no constant was found for the row %s", value)
		}
	}
}

// constantsOf returns the names of the module's constants of these types, by the text of their values.
func constantsOf(t *testing.T, types ...string) map[string]string {
	found := map[string]string{}
	must(t, filepath.WalkDir("../../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		if err != nil || !slices.ContainsFunc(types, func(name string) bool { return bytes.Contains(source, []byte(name)) }) {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, source, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, declaration := range file.Decls {
			block, ok := declaration.(*ast.GenDecl)
			if !ok || block.Tok != token.CONST || !mentions(block, types) {
				continue
			}
			for _, spec := range block.Specs { // all of them, so that one without its type is found too
				constant := spec.(*ast.ValueSpec)
				value := "not a literal"
				if len(constant.Values) == 1 {
					if literal, ok := constant.Values[0].(*ast.BasicLit); ok {
						value = literal.Value
					}
				}
				found[value] = constant.Names[0].Name
			}
		}
		return nil
	}))
	return found
}

func mentions(block *ast.GenDecl, types []string) bool {
	for node := range ast.Preorder(block) {
		if name, ok := node.(*ast.Ident); ok && slices.Contains(types, name.Name) {
			return true
		}
	}
	return false
}
