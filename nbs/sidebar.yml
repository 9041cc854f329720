# In reading order: each part builds on those above it.
website:
  sidebar:
    contents:
      - index.ipynb
      - 00_package.ipynb
      - { section: Foundations, contents: base/*.ipynb }
      - { section: Models, contents: [llm/*.ipynb, llm/*/*.ipynb] }
      - { section: Tools and sub-agents, contents: core/*.ipynb }
      - { section: Delivery, contents: delivery/*.ipynb }
      - { section: Memory, contents: [memory/*.ipynb, memory/*/*.ipynb] }
      - { section: Vision, contents: [vision/*.ipynb, vision/*/*.ipynb] }
      - { section: Watches, contents: agents/watch/*.ipynb }
      - { section: The assistant, contents: agents/chat/*.ipynb }
      - { section: The work cycle, contents: agents/work/*.ipynb }
      - { section: Behaviour trees, contents: agents/trees/*.ipynb }
      - { section: Commands and servers, contents: [app/*.ipynb, app/web/*.ipynb, app/web/routes/*.ipynb] }
