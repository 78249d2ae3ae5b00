package web

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// This file derives the OpenAPI document from the routes.

// object is a JSON object of that document.
type object = map[string]any

// parameters explains those of all routes, by where they go and their name.
var parameters = map[string]struct{ kind, meaning string }{
	"path name":       {"string", "The name of the queue or the host."},
	"path id":         {"integer", "The Exchange's ID."},
	"path group":      {"string", "The group's name."},
	"path subscriber": {"string", "The subscriber's name."},
	"path place":      {"string", "EXCHANGE:OFFSET, such as 1:42."},
	"path job":        {"string", "The id that the job was fetched with."},

	"query after":   {"string", "The next of the page before."},
	"query before":  {"string", "The next of the page before."},
	"query discard": {"boolean", "Delete the Exchange's messages too."},
	"query from":    {"string", "start, now, last, a time, how long ago, or a position."},
	"query group":   {"string", "The group that is to run the job, if several match the key."},
	"query id":      {"string", "Act only if the queue has this id."},
	"query key":     {"string", "The message's key."},
	"query limit":   {"integer", "How many items the page may have."},
	"query match":   {"array", "Select the keys that match one of these patterns."},
	"query max":     {"integer", "How many jobs to take at most: 1 by default, and up to 100."},
	"query name":    {"string", "Read as the named subscriber of this name."},
	"query prefix":  {"array", "Select the keys that start with one of these."},
	"query preview": {"boolean", "Send only the beginnings of some messages."},
	"query sample":  {"integer", "Show one message in so many."},
	"query timeout": {"string", "How long to wait for the result: 30s by default, and up to 5m."},
	"query wait":    {"string", "How long to wait for a job: 5s by default, and up to 1m."},
	"query was":     {"string", "Act only if the queue's rules are this JSON."},
	"query yes":     {"boolean", "Go ahead although messages are lost."},

	"header Roq-Delay":          {"string", "How long to keep the message from readers, such as 10m."},
	"header Roq-TTL":            {"string", "How long the message lives once it is due, such as 1h."},
	"header " + idHeader:        {"string", "The message's ID, by which a keyed queue recognises a repeat."},
	"header " + lastEventHeader: {"string", "The ID of the last event that was handled. The stream goes on after it."},
}

var pathParameter = regexp.MustCompile(`\{(\w+)\}`)

func describeAPI(routes []route) object {
	types := schemas{}
	paths := map[string]object{}
	for _, r := range routes {
		method, path, _ := strings.Cut(r.pattern, " ")
		if paths[path] == nil {
			paths[path] = object{}
		}
		paths[path][strings.ToLower(method)] = describeRoute(r, types)
	}
	return object{
		"openapi": "3.0.3",
		"info":    object{"title": "RoQ", "version": "1", "description": "Any host answers for the whole cluster. Only a secured one asks for a login."},
		"paths":   paths,
		"components": object{
			"schemas": types, "securitySchemes": object{"login": object{"type": "http", "scheme": "basic"}},
		},
		"security": []object{{"login": []string{}}, {}},
	}
}

func describeRoute(r route, types schemas) object {
	success, status := object{"description": "It is done."}, http.StatusNoContent
	if r.reply != nil {
		success["content"], status = describeContent(r.reply, types), http.StatusOK
	}
	failure := object{
		"description": "It has failed. After 504, it may have taken effect all the same.", "content": describeContent(errorReply{}, types),
	}
	operation := object{
		"operationId": r.name, "summary": r.summary, "parameters": describeParameters(r),
		"responses": object{strconv.Itoa(cmp.Or(r.status, status)): success, "default": failure},
	}
	if r.body != nil {
		operation["requestBody"] = object{"content": describeContent(r.body, types)}
	}
	return operation
}

func describeParameters(r route) []object {
	all := []object{}
	add := func(in, name string) {
		p := parameters[in+" "+name]
		schema := object{"type": p.kind}
		if p.kind == "array" {
			schema["items"] = object{"type": "string"}
		}
		all = append(all, object{"in": in, "name": name, "required": in == "path", "description": p.meaning, "schema": schema})
	}
	for _, match := range pathParameter.FindAllStringSubmatch(r.pattern, -1) {
		add("path", match[1])
	}
	for _, name := range r.query {
		add("query", name)
	}
	for _, name := range r.headers {
		add("header", name)
	}
	return all
}

func describeContent(doc any, types schemas) object {
	m, isMedia := doc.(media)
	if !isMedia {
		return object{"application/json": object{"schema": types.of(doc)}}
	}
	content := object{"schema": object{"type": "string", "format": "binary"}}
	if m.item != nil {
		content["x-item-schema"] = types.of(m.item)
	}
	return object{m.contentType: content}
}
