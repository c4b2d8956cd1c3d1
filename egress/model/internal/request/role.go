package request

import "strings"

// role is what a member's name says of its value.
type role int

const (
	plain role = iota
	// parts is an array whose texts the model reads as one, part an element of it, and partText that element's text.
	parts
	part
	partText
	tools
	tool
	// addedTool holds the definition of a tool that a message adds.
	addedTool
	// toolOptions are the settings of a provider's own tool, or the top of a function's schema.
	toolOptions
	toolType
	toolModel
	media
)

// place is a member, by its folded name and the role of the object that has it.
type place struct {
	parent role
	name   string
}

func roleOf(folded string, parent role) role {
	switch folded {
	case "content", "system", "output":
		return parts
	case "data", "url", "imageurl", "filedata", "encryptedcontent":
		return media
	}
	switch (place{parent, folded}) {
	case place{part, "text"}:
		return partText
	case place{part, "tool"}:
		return addedTool
	case place{addedTool, "definition"}:
		return tool
	case place{tool, "type"}:
		return toolType
	case place{tool, "parameters"}:
		return toolOptions
	case place{toolOptions, "tools"}:
		return tools
	case place{tool, "model"}, place{toolOptions, "model"}:
		return toolModel
	}
	return plain
}

// isAdvisor reports whether a type of tool has the provider run a second model, which the request's limit does not bind.
func isAdvisor(kind string) bool {
	return strings.HasPrefix(kind, "advisor_") || kind == "openrouter:advisor"
}
