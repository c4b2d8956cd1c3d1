package revision

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// placeholderKey satisfies SDKs that refuse to start without a key. The gateway supplies the real one.
const placeholderKey = "sluice-placeholder"

// environment returns a container's variables as KEY=VALUE: those that tell of the integrations, then the user's own.
func environment(in *v1alpha1.Integrations, own []v1alpha1.EnvVar) []string {
	var env []string
	offer := func(name, value string) {
		if !slices.ContainsFunc(own, func(v v1alpha1.EnvVar) bool { return v.Name == name }) {
			env = append(env, name+"="+value)
		}
	}
	if model := in.Model; model != nil {
		offer("SLUICE_MODEL_BASE_URL", model.BaseURL)
		if model.Provider != v1alpha1.ProviderAnthropic {
			offer("OPENAI_BASE_URL", model.BaseURL)
			offer("OPENAI_API_KEY", placeholderKey)
		}
		if model.Provider != v1alpha1.ProviderOpenAI {
			// Anthropic's SDKs add /v1 themselves, and OpenAI's do not.
			offer("ANTHROPIC_BASE_URL", strings.TrimSuffix(strings.TrimSuffix(model.BaseURL, "/"), "/v1"))
			offer("ANTHROPIC_API_KEY", placeholderKey)
		}
	}
	if len(in.MCPServers) > 0 {
		type server struct {
			Name string `json:"name"`
			URL  string `json:"url"`
		}
		var servers []server
		for _, s := range in.MCPServers {
			servers = append(servers, server{Name: s.Name, URL: s.URL})
			offer(s.Variable(), s.URL)
		}
		// A list of strings always encodes.
		list, _ := json.Marshal(servers)
		offer("SLUICE_MCP_SERVERS", string(list))
	}
	for _, v := range own {
		env = append(env, v.Name+"="+v.Value)
	}
	return env
}
