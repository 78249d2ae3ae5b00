package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// api is the JSON API. It is an ordinary client of the GCM, so it works on any host and can do
// nothing that the admin port cannot.
type api struct {
	gcms  string
	peeks chan struct{}

	mu     sync.Mutex
	client *client.Client
	closed bool
}

// call is one request, with what most handlers need of it.
type call struct {
	*client.Client
	ctx     context.Context
	request *http.Request
	name    string
}

// handler returns the document to reply with, or nil for none.
type handler func(call) (any, error)

func newAPI(gcms string) *api { return &api{gcms: gcms, peeks: make(chan struct{}, maxPeeks)} }

func (a *api) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]handler{
		"GET /api/cluster":                         describeCluster,
		"GET /api/hosts":                           func(c call) (any, error) { return list(c.Hosts(c.ctx)) },
		"GET /api/queues":                          func(c call) (any, error) { return list(c.Queues(c.ctx)) },
		"GET /api/stats":                           func(c call) (any, error) { return list(c.AllStats(c.ctx)) },
		"GET /api/events":                          func(c call) (any, error) { return list(c.Events(c.ctx)) },
		"POST /api/queues":                         createQueue,
		"GET /api/queues/{name}":                   func(c call) (any, error) { return c.Queue(c.ctx, c.name) },
		"GET /api/queues/{name}/stats":             func(c call) (any, error) { return c.Stats(c.ctx, c.name) },
		"GET /api/queues/{name}/peek":              a.peek,
		"DELETE /api/queues/{name}":                byName((*client.Client).RemoveQueue),
		"POST /api/queues/{name}/stop":             byName((*client.Client).StopQueue),
		"POST /api/queues/{name}/start":            byName((*client.Client).StartQueue),
		"POST /api/queues/{name}/exchanges":        addExchange,
		"DELETE /api/queues/{name}/exchanges/{id}": removeExchange,
		"PUT /api/queues/{name}/storage":           setStorage,
		"PUT /api/queues/{name}/rules":             setRules,
		"DELETE /api/queues/{name}/rules":          byName((*client.Client).ClearRules),
		"POST /api/hosts/{name}/drain":             byName((*client.Client).DrainHost),
		"POST /api/hosts/{name}/resume":            byName((*client.Client).ResumeHost),
		"DELETE /api/hosts/{name}":                 byName((*client.Client).RemoveHost),
		"/api/": func(c call) (any, error) {
			return nil, fmt.Errorf("the API has no %s %.200s", c.request.Method, c.request.URL.Path)
		},
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			r.Body = http.MaxBytesReader(w, r.Body, maxBody)
			var doc any
			c, err := a.connect(r.Context())
			if err == nil {
				doc, err = handle(call{c, r.Context(), r, r.PathValue("name")})
			}
			respond(w, r, doc, err)
		})
	}
	return mux
}

// connect dials at the first need, since the GCM may start after this roqd.
func (a *api) connect(ctx context.Context) (_ *client.Client, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return nil, client.ErrClosed
	}
	if a.client == nil {
		a.client, err = client.Connect(ctx, a.gcms)
	}
	return a.client, err
}

func (a *api) close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed = true; a.client == nil {
		return nil
	}
	return a.client.Close()
}

func byName(do func(*client.Client, context.Context, string) error) handler {
	return func(c call) (any, error) { return nil, do(c.Client, c.ctx, c.name) }
}

// list makes an empty list [] and not null.
func list[T any](items []T, err error) ([]T, error) { return append([]T{}, items...), err }

func describeCluster(c call) (any, error) {
	hosts, err := list(c.Hosts(c.ctx))
	if err != nil {
		return nil, err
	}
	queues, queuesErr := list(c.Queues(c.ctx))
	stats, statsErr := list(c.AllStats(c.ctx))
	return map[string]any{"hosts": hosts, "queues": queues, "stats": stats}, errors.Join(queuesErr, statsErr)
}

func createQueue(c call) (any, error) {
	var body struct {
		Name         string             `json:"name"`
		Host         string             `json:"host"`
		NoPlainPorts bool               `json:"no_plain_ports"`
		Storage      *bsonproto.Storage `json:"storage"`
	}
	if err := decode(c.request, &body); err != nil {
		return nil, err
	}
	config := client.QueueConfig{Name: body.Name, Host: body.Host, NoPlainPorts: body.NoPlainPorts, Storage: body.Storage}
	if err := c.CreateQueue(c.ctx, config); err != nil {
		return nil, err
	}
	return c.Queue(c.ctx, body.Name)
}

func addExchange(c call) (any, error) {
	var body struct {
		Host string `json:"host"`
	}
	if err := decode(c.request, &body); err != nil {
		return nil, err
	}
	return nil, c.AddExchange(c.ctx, c.name, body.Host)
}

func removeExchange(c call) (any, error) {
	id, err := strconv.Atoi(c.request.PathValue("id"))
	if err != nil {
		return nil, errors.New("an Exchange's ID is a number")
	}
	discard, err := strconv.ParseBool(cmp.Or(c.request.URL.Query().Get("discard"), "false"))
	if err != nil {
		return nil, errors.New("discard is true or false")
	}
	if discard {
		return nil, c.DiscardExchange(c.ctx, c.name, id)
	}
	return nil, c.RemoveExchange(c.ctx, c.name, id)
}

func setStorage(c call) (any, error) {
	var storage bsonproto.Storage
	if err := decode(c.request, &storage); err != nil {
		return nil, err
	}
	return nil, c.SetStorage(c.ctx, c.name, storage)
}

func setRules(c call) (any, error) {
	var rules bsonproto.Rules
	if err := decode(c.request, &rules); err != nil {
		return nil, err
	}
	return nil, c.SetRules(c.ctx, c.name, rules)
}
