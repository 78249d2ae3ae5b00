package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// api is the JSON API. It is an ordinary client of the GCM, in the name of whoever asks, so it works
// on any host and can do nothing that they could not do at the admin port.
type api struct {
	clients *clients
	peeks   chan struct{}
}

// call is one request, with what most handlers need of it.
type call struct {
	*client.Client
	ctx      context.Context
	request  *http.Request
	response *http.ResponseController
	name     string
}

// handler returns the document to reply with, or nil for none.
type handler func(call) (any, error)

func newAPI(config Config) *api {
	return &api{clients: newClients(client.Config{GCMs: config.GCMs, Dial: config.Network.Dial}, config.Log), peeks: make(chan struct{}, maxPeeks)}
}

func (a *api) handlers() map[string]handler {
	return map[string]handler{
		"GET /api/cluster":                         describeCluster,
		"GET /api/cluster/status":                  func(c call) (any, error) { return c.ClusterStatus(c.ctx) },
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
		"POST /api/queues/{name}/verify":           unhurried(verifyQueue),
		"POST /api/queues/{name}/salvage":          unhurried(salvageQueue),
		"POST /api/queues/{name}/exchanges":        addExchange,
		"DELETE /api/queues/{name}/exchanges/{id}": removeExchange,
		"PUT /api/queues/{name}/storage":           setStorage,
		"PUT /api/queues/{name}/storage/preview":   previewStorage,
		"PUT /api/queues/{name}/rules":             setRules,
		"DELETE /api/queues/{name}/rules":          byName((*client.Client).ClearRules),
		"POST /api/hosts/{name}/drain":             byName((*client.Client).DrainHost),
		"POST /api/hosts/{name}/resume":            byName((*client.Client).ResumeHost),
		"DELETE /api/hosts/{name}":                 byName((*client.Client).RemoveHost),
		"/api/": func(c call) (any, error) {
			return nil, fmt.Errorf("the API has no %s %.200s", c.request.Method, c.request.URL.Path)
		},
	}
}

func (a *api) serve(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxBody)
		var doc any
		c, err := a.clients.borrow(r.Context(), visitorOf(r))
		if err == nil {
			defer a.clients.giveBack(c)
			doc, err = handle(call{c.Client, r.Context(), r, http.NewResponseController(w), r.PathValue("name")})
		}
		respond(w, r, doc, err)
	}
}

func byName(do func(*client.Client, context.Context, string) error) handler {
	return func(c call) (any, error) { return nil, do(c.Client, c.ctx, c.name) }
}

// list makes an empty list [] and not null.
func list[T any](items []T, err error) ([]T, error) { return append([]T{}, items...), err }

type clusterReply struct {
	Hosts  []bsonproto.Host       `json:"hosts"`
	Queues []bsonproto.Queue      `json:"queues"`
	Stats  []bsonproto.QueueStats `json:"stats"`
}

func describeCluster(c call) (any, error) {
	hosts, err := list(c.Hosts(c.ctx))
	if err != nil {
		return nil, err
	}
	queues, queuesErr := list(c.Queues(c.ctx))
	stats, statsErr := list(c.AllStats(c.ctx))
	return clusterReply{hosts, queues, stats}, errors.Join(queuesErr, statsErr)
}

type queueBody struct {
	Name         string             `json:"name"`
	Host         string             `json:"host"`
	NoPlainPorts bool               `json:"no_plain_ports"`
	Storage      *bsonproto.Storage `json:"storage"`
}

func createQueue(c call) (any, error) {
	var body queueBody
	if err := decode(c.request, &body); err != nil {
		return nil, err
	}
	config := client.QueueConfig{Name: body.Name, Host: body.Host, NoPlainPorts: body.NoPlainPorts, Storage: body.Storage}
	if err := c.CreateQueue(c.ctx, config); err != nil {
		return nil, err
	}
	return c.Queue(c.ctx, body.Name)
}

type exchangeBody struct {
	Host string `json:"host"`
}

func addExchange(c call) (any, error) {
	var body exchangeBody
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

type previewReply struct {
	Deletes int64 `json:"deletes"`
}

func previewStorage(c call) (any, error) {
	var storage bsonproto.Storage
	if err := decode(c.request, &storage); err != nil {
		return nil, err
	}
	deletes, err := c.PreviewStorage(c.ctx, c.name, storage)
	return previewReply{deletes}, err
}

func setRules(c call) (any, error) {
	var rules bsonproto.Rules
	if err := decode(c.request, &rules); err != nil {
		return nil, err
	}
	return nil, c.SetRules(c.ctx, c.name, rules)
}
