package web

import (
	"cmp"
	"encoding"
	"reflect"
	"strings"
	"time"
)

// schemas has the OpenAPI schemas of struct types, by name. It derives them by the rules of package json.
type schemas map[string]object

func (all schemas) of(doc any) object { return all.ofType(reflect.TypeOf(doc)) }

func (all schemas) ofType(t reflect.Type) object {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Pointer:
		return orNull(all.ofType(t.Elem()))
	case t == reflect.TypeFor[time.Time]():
		return object{"type": "string", "format": "date-time"}
	case t.Kind() == reflect.String, t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return object{"type": "string"}
	case t.Kind() == reflect.Bool:
		return object{"type": "boolean"}
	case zero.CanInt(), zero.CanUint():
		return object{"type": "integer", "format": "int64"}
	case zero.CanFloat():
		return object{"type": "number"}
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return orNull(object{"type": "string", "format": "byte"})
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Array:
		return orNull(object{"type": "array", "items": all.ofType(t.Elem())})
	case t.Kind() == reflect.Map:
		return orNull(object{"type": "object", "additionalProperties": all.ofType(t.Elem())})
	case t.Kind() == reflect.Struct:
		return all.ofStruct(t)
	}
	return orNull(object{}) // An interface may hold any value.
}

func orNull(schema object) object {
	if schema["$ref"] != nil { // A reference can have nothing beside it.
		schema = object{"allOf": []object{schema}}
	}
	schema["nullable"] = true
	return schema
}

// ofStruct returns a reference to the schema of a named type, which it adds if that is new.
func (all schemas) ofStruct(t reflect.Type) object {
	properties := object{}
	schema := object{"type": "object", "properties": properties}
	if t.Name() == "" {
		all.addFields(properties, t)
		return schema
	}
	name := strings.ToUpper(t.Name()[:1]) + strings.TrimSuffix(t.Name()[1:], "JSON")
	if all[name] == nil {
		all[name] = schema
		all.addFields(properties, t)
	}
	return object{"$ref": "#/components/schemas/" + name}
}

// addFields adds the fields of embedded structs last, since the others hide those of the same name.
func (all schemas) addFields(properties object, t reflect.Type) {
	var embedded []reflect.Type
	for field := range t.Fields() {
		tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch name := cmp.Or(tag, field.Name); {
		case field.Anonymous && tag == "" && field.Type.Kind() == reflect.Struct:
			embedded = append(embedded, field.Type)
		case field.IsExported() && tag != "-" && properties[name] == nil:
			properties[name] = all.ofType(field.Type)
		}
	}
	for _, t := range embedded {
		all.addFields(properties, t)
	}
}
