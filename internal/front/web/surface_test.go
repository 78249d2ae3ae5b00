package web

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/test/surface"
)

func TestSurface(t *testing.T) {
	t.Parallel()
	documents := map[string]struct{ body, reply any }{
		"GET /api/cluster":                       {reply: clusterReply{}},
		"GET /api/cluster/status":                {reply: client.ClusterStatus{}},
		"PUT /api/queues/{name}/storage/preview": {body: client.Storage{}, reply: previewReply{}},
		"GET /api/hosts":                         {reply: []client.Host{}},
		"GET /api/queues":                        {reply: []client.Queue{}},
		"GET /api/stats":                         {reply: []client.QueueStats{}},
		"GET /api/events":                        {reply: []client.Event{}},
		"GET /api/queues/{name}":                 {reply: client.Queue{}},
		"GET /api/queues/{name}/stats":           {reply: client.QueueStats{}},
		"GET /api/queues/{name}/peek":            {reply: []peekedMessage{}},
		"POST /api/queues":                       {body: queueBody{}, reply: client.Queue{}},
		"POST /api/queues/{name}/exchanges":      {body: exchangeBody{}},
		"POST /api/queues/{name}/verify":         {reply: client.Verification{}},
		"POST /api/queues/{name}/salvage":        {reply: client.Verification{}},
		"PUT /api/queues/{name}/storage":         {body: client.Storage{}},
		"PUT /api/queues/{name}/rules":           {body: client.Rules{}},

		"POST /api/queues/{name}/messages": {reply: placeReply{}},
		"GET /api/queues/{name}/messages": {reply: struct {
			Messages []messageJSON `json:"messages"`
			pageEnd
		}{}},
		"GET /api/queues/{name}/messages/newest":                  {reply: newestPage{}},
		"GET /api/queues/{name}/messages/{place}":                 {reply: messageJSON{}},
		"GET /api/queues/{name}/messages/{place}/payload":         {},
		"GET /api/queues/{name}/last":                             {reply: messageJSON{}},
		"GET /api/queues/{name}/last/payload":                     {},
		"GET /api/queues/{name}/stream":                           {reply: messageJSON{}},
		"POST /api/queues/{name}/purge":                           {body: purgeBody{}, reply: client.PurgeResult{}},
		"GET /api/queues/{name}/export":                           {},
		"POST /api/queues/{name}/import":                          {reply: client.ImportResult{}},
		"GET /api/queues/{name}/subscribers":                      {reply: []client.NamedSubscriberStats{}},
		"POST /api/queues/{name}/subscribers/{subscriber}/rewind": {body: rewindBody{}, reply: rewindReply{}},

		"GET /api/queues/{name}/groups":                     {reply: []groupReply{}},
		"GET /api/queues/{name}/groups/{group}":             {reply: groupReply{}},
		"PUT /api/queues/{name}/groups/{group}":             {body: groupBody{}},
		"PATCH /api/queues/{name}/groups/{group}":           {body: groupBody{}},
		"POST /api/queues/{name}/groups/{group}/purge":      {reply: countReply{}},
		"POST /api/queues/{name}/groups/{group}/rewind":     {body: rewindBody{}, reply: rewindReply{}},
		"GET /api/queues/{name}/groups/{group}/dead":        {reply: deadPage{}},
		"POST /api/queues/{name}/groups/{group}/dead/retry": {body: choiceBody{}, reply: countReply{}},
		"POST /api/queues/{name}/groups/{group}/dead/purge": {body: choiceBody{}, reply: countReply{}},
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
