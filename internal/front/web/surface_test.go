package web

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/test/surface"
)

func TestSurface(t *testing.T) {
	t.Parallel()
	documents := map[string]struct{ body, reply any }{
		"GET /api/cluster":                       {reply: clusterReply{}},
		"GET /api/cluster/status":                {reply: bsonproto.ClusterStatus{}},
		"PUT /api/queues/{name}/storage/preview": {body: bsonproto.Storage{}, reply: previewReply{}},
		"GET /api/hosts":                         {reply: []bsonproto.Host{}},
		"GET /api/queues":                        {reply: []bsonproto.Queue{}},
		"GET /api/stats":                         {reply: []bsonproto.QueueStats{}},
		"GET /api/events":                        {reply: []bsonproto.Event{}},
		"GET /api/queues/{name}":                 {reply: bsonproto.Queue{}},
		"GET /api/queues/{name}/stats":           {reply: bsonproto.QueueStats{}},
		"GET /api/queues/{name}/peek":            {reply: []peeked{}},
		"POST /api/queues":                       {body: queueBody{}, reply: bsonproto.Queue{}},
		"POST /api/queues/{name}/exchanges":      {body: exchangeBody{}},
		"POST /api/queues/{name}/verify":         {reply: bsonproto.Verification{}},
		"POST /api/queues/{name}/salvage":        {reply: bsonproto.Verification{}},
		"PUT /api/queues/{name}/storage":         {body: bsonproto.Storage{}},
		"PUT /api/queues/{name}/rules":           {body: bsonproto.Rules{}},
	}
	lines := surface.JSON("any failure:", errorReply{})
	for _, route := range Patterns() {
		d, known := documents[route]
		if !known && (strings.HasPrefix(route, "GET /api/") || strings.HasPrefix(route, "PUT ")) {
			t.Errorf("add the documents of %q to this test", route)
		}
		lines = append(lines, route)
		lines = append(lines, surface.JSON(route+" body:", d.body)...)
		lines = append(lines, surface.JSON(route+" reply:", d.reply)...)
	}
	surface.Check(t, "http", lines)
}
