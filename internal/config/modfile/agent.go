package modfile

// These are the lines of a top-level agent block, which declares an agent. They are no settings of a sandbox.
const (
	AgentTitle         Key = "declare.title"
	AgentKey           Key = "declare.key" // VARIABLE HOST [URL_VARIABLE]
	AgentAllow         Key = "declare.allow"
	AgentEnv           Key = "declare.env"
	AgentFlags         Key = "declare.flags"
	AgentPromptsOff    Key = "declare.prompts_off"
	AgentResume        Key = "declare.resume"
	AgentInstructions  Key = "declare.instructions"
	AgentSkills        Key = "declare.skills"
	AgentConversations Key = "declare.conversations"
)

// agentBlock returns the directive for a top-level agent block.
func agentBlock() directive {
	block := namedBlock("agent", []directive{
		singleValue("title", AgentTitle, `"TEXT"`),
		{word: "key", parse: parseAgentKey},
		valueList("allow", AgentAllow, "HOST..."),
		valueList("env", AgentEnv, "NAME..."),
		valueList("flags", AgentFlags, "FLAG..."),
		valueList("prompts_off", AgentPromptsOff, "FLAG..."),
		valueList("resume", AgentResume, "FLAG..."),
		singleValue("instructions", AgentInstructions, "~/PATH"),
		singleValue("skills", AgentSkills, "~/PATH"),
		valueList("conversations", AgentConversations, "~/PATH..."),
	}, func(f *File, b Block) { f.Agents = append(f.Agents, b) })
	parseNamed := block.parse
	block.parse = func(p *parser, s statement) error {
		if len(s.words) == 1 {
			return s.words[0].pos.fail("an agent block with no name is not known in a file",
				"it belongs in sandbox ( agent ... ); to declare an agent, write agent NAME ( ... )")
		}
		return parseNamed(p, s)
	}
	return block
}

func parseAgentKey(p *parser, s statement) error {
	args, err := s.args(2, 3, "VARIABLE HOST [URL_VARIABLE]")
	if err == nil {
		p.add(AgentKey, args[0], texts(args)...)
	}
	return err
}
